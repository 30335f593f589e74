#include "config.h"
#include "support/fixture.h"

#include <evoffload/process.h>
#include <evoffload/schedule.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>

TEST(each_library_status_has_a_distinct_message)
{
    /* statuses[0] is not a defined status, so no other entry may have the message for unknown
     * statuses. */
    const int statuses[] = {-9999,          0,
                            EVO_EFULL,      EVO_ESHUTDOWN,
                            EVO_ECANCELED,  EVO_ETIMEDOUT,
                            EVO_EDISCARDED, EVO_EBLOCKING,
                            EVO_ETHREAD,    EVO_EFORKED,
                            EVO_EPENDING,   EVO_EDROPPED,
                            EVO_EEMPTY,     EVO_EEXCEPTION,
                            EVO_EPROGRAM,   EVO_SCHEDULE_STOP};
    char messages[COUNT_OF(statuses)][128];
    for (int i = 0; i < COUNT_OF(messages); i++) {
        snprintf(messages[i], sizeof messages[i], "%s", evo_strerror(statuses[i]));
        CHECK(i == 0 || !strcasestr(messages[i], "unknown"));
        for (int j = 0; j < i; j++)
            CHECK(strcmp(messages[i], messages[j]) != 0);
    }
}

TEST(the_message_of_a_positive_status_is_success)
{
    CHECK(strcmp(evo_strerror(1), "success") == 0);
    CHECK(strcmp(evo_strerror(INT_MAX), "success") == 0);
}

TEST(the_message_of_an_errno_status_matches_strerror)
{
    CHECK(strcmp(evo_strerror(-ENOENT), strerror(ENOENT)) == 0);
    CHECK(strcmp(evo_strerror(-ECANCELED), strerror(ECANCELED)) == 0);
}

TEST(every_integer_has_a_message)
{
    const int statuses[] = {0, 1, -4095, -9999, -20000, -30000, INT_MIN, INT_MAX};
    for (int i = 0; i < COUNT_OF(statuses); i++)
        CHECK(strlen(evo_strerror(statuses[i])) > 0);
}

static void *format_other_statuses(void *unused)
{
    CHECK(evo_strerror(-EPERM) != NULL);
    CHECK(evo_strerror(-7777) != NULL);
    return unused;
}

TEST(a_message_is_not_overwritten_by_calls_on_other_threads)
{
    const char *message = evo_strerror(-5555);
    char message_copy[128];
    snprintf(message_copy, sizeof message_copy, "%s", message);
    run_on_new_thread(format_other_statuses, NULL);
    CHECK(strcmp(message, message_copy) == 0);
}

TEST(resolver_errors_stay_distinct_from_other_statuses)
{
    const int gai_codes[] = {EAI_NONAME,  EAI_AGAIN,  EAI_FAIL,
                             EAI_SERVICE, EAI_NODATA, EAI_OVERFLOW};
    for (int i = 0; i < COUNT_OF(gai_codes); i++) {
        CHECK_EQ(evo_gai_error(EVO_EAI(gai_codes[i])), gai_codes[i]);
        CHECK(strstr(evo_strerror(EVO_EAI(gai_codes[i])), gai_strerror(gai_codes[i])) != NULL);
    }
    const int other_statuses[] = {0, -ENOENT, EVO_EFULL, EVO_EEMPTY, INT_MIN, INT_MAX};
    for (int i = 0; i < COUNT_OF(other_statuses); i++)
        CHECK_EQ(evo_gai_error(other_statuses[i]), 0);
}

TEST(the_version_is_the_package_version)
{
    CHECK(strcmp(evo_version(), PACKAGE_VERSION) == 0);
    char formatted_version[32];
    snprintf(formatted_version, sizeof formatted_version, "%d.%d.%d", EVO_VERSION_NUMBER / 10000,
             EVO_VERSION_NUMBER / 100 % 100, EVO_VERSION_NUMBER % 100);
    CHECK(strcmp(formatted_version, PACKAGE_VERSION) == 0);
}
