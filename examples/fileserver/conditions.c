/* Dates and conditional requests. The program never calls setlocale(), so day and month names
 * are the English ones that HTTP requires. */
#include "protocol.h"

#include <string.h>
#include <time.h>

#define IMF_FIXDATE_FORMAT "%a, %d %b %Y %H:%M:%S GMT"

void date_format(int64_t seconds, char text[DATE_SIZE])
{
    time_t time = (time_t)seconds;
    struct tm fields;
    if (!gmtime_r(&time, &fields) || !strftime(text, DATE_SIZE, IMF_FIXDATE_FORMAT, &fields))
        text[0] = '\0';
}

/* Returns the latest year that ends in the same two digits as `year` and is at most 50 years in
 * the future. Both count from 1900. */
static int expand_two_digit_year(int year)
{
    struct tm now;
    gmtime_r(&(time_t){time(NULL)}, &now);
    int max_year = now.tm_year + 50;
    return max_year - (max_year - year % 100) % 100;
}

bool date_parse(const char *text, int64_t *seconds)
{
    static const char *const formats[] = {IMF_FIXDATE_FORMAT, "%A, %d-%b-%y %H:%M:%S GMT",
                                          "%a %b %e %H:%M:%S %Y"};
    for (size_t i = 0; text && i < sizeof formats / sizeof *formats; i++) {
        struct tm fields = {0};
        const char *end = strptime(text, formats[i], &fields);
        if (!end || *end)
            continue;
        if (strstr(formats[i], "%y"))
            fields.tm_year = expand_two_digit_year(fields.tm_year);
        int month = fields.tm_mon;
        *seconds = timegm(&fields);
        return fields.tm_mon == month; /* timegm() normalizes 30 February to a date in March. */
    }
    return false;
}

static bool has_matching_etag(const char *list, const struct version *version, bool allows_weak)
{
    if (strcmp(list, "*") == 0)
        return true;
    if (!version->etag_is_final)
        return false;
    for (;;) {
        list += strspn(list, " \t,");
        bool is_weak = strncmp(list, "W/", 2) == 0;
        const char *opening_quote = is_weak ? list + 2 : list;
        const char *closing_quote = *opening_quote == '"' ? strchr(opening_quote + 1, '"') : NULL;
        if (!closing_quote)
            return false;
        if ((allows_weak || !is_weak) &&
            strncmp(opening_quote, version->etag, (size_t)(closing_quote - opening_quote) + 1) == 0)
            return true;
        list = closing_quote + 1;
    }
}

static bool is_precondition_met(const struct conditions *conditions, const struct version *version)
{
    int64_t date;
    if (conditions->if_match)
        return has_matching_etag(conditions->if_match, version, false);
    return !date_parse(conditions->if_unmodified_since, &date) || version->date <= date;
}

/* If-Modified-Since must match exactly, because a renamed file can be older than the one that it
 * replaced. */
static bool is_client_copy_current(const struct conditions *conditions,
                                   const struct version *version)
{
    int64_t date;
    if (conditions->if_none_match)
        return has_matching_etag(conditions->if_none_match, version, true);
    return version->date_is_final && date_parse(conditions->if_modified_since, &date) &&
           version->date == date;
}

/* A date in If-Range never matches, because two versions can have the same second (8.8.2.2). */
static bool can_resume(const char *if_range, const struct version *version)
{
    return !if_range || (version->etag_is_final && strcmp(if_range, version->etag) == 0);
}

enum condition_result conditions_evaluate(const struct conditions *conditions,
                                          const struct version *version)
{
    if (!is_precondition_met(conditions, version))
        return CONDITION_FAILED;
    if (is_client_copy_current(conditions, version))
        return CONDITION_NOT_MODIFIED;
    return can_resume(conditions->if_range, version) ? CONDITION_SEND : CONDITION_IGNORE_RANGE;
}
