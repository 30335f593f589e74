/* The statuses that <evoffload/os.h> defines on systems with no ENODATA. */
#include "support/await.h"

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Defined after the system headers, so that only the library's header sees it. */
#define __DragonFly__ 1 /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#include <evoffload/os.h>

TEST(library_statuses_are_distinct_on_bsd)
{
    const int statuses[] = {EVO_EFULL,      EVO_ESHUTDOWN, EVO_ECANCELED,    EVO_ETIMEDOUT,
                            EVO_EDISCARDED, EVO_EBLOCKING, EVO_ETHREAD,      EVO_EFORKED,
                            EVO_EPENDING,   EVO_EDROPPED,  EVO_EEMPTY,       EVO_EEXCEPTION,
                            EVO_EPROGRAM,   EVO_ESHORT,    EVO_SCHEDULE_STOP};
    for (int i = 0; i < COUNT_OF(statuses); i++) {
        CHECK(statuses[i] < -4095 && statuses[i] > EVO_HTTP_ERROR(400));
        for (int j = 0; j < i; j++)
            CHECK(statuses[i] != statuses[j]);
    }
}
