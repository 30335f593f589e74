/* Converts statuses to text. */
#include "os/errors.h"

#include <evoffload/os.h>
#include <netdb.h>

enum { EAI_CODE_LIMIT = 1000, ERRNO_LIMIT = 4096 };

int evo_gai_error(int status)
{
    return status > EVO_EAI(-EAI_CODE_LIMIT) && status < EVO_EAI(EAI_CODE_LIMIT)
               ? status - EVO_EAI(0)
               : 0;
}

const char *evo_strerror(int status)
{
    if (status >= 0)
        return "success";
    /* Every library status has a case, so two with the same value do not compile. */
    switch (status) {
    case EVO_EFULL:
        return "the pool is full";
    case EVO_ESHUTDOWN:
        return "the pool or bridge is shut down";
    case EVO_ECANCELED:
        return "cancelled";
    case EVO_ETIMEDOUT:
        return "the deadline passed";
    case EVO_EDISCARDED:
        return "discarded by a full pool";
    case EVO_EBLOCKING:
        return "the call would block a loop, or deadlock";
    case EVO_ETHREAD:
        return "called from the wrong thread";
    case EVO_EFORKED:
        return "the object belongs to the parent process";
    case EVO_EPENDING:
        return "not finished yet";
    case EVO_EDROPPED:
        return "the promise was dropped";
    case EVO_EEMPTY:
        return "there were no futures to choose from";
    case EVO_EEXCEPTION:
        return "a C++ stage threw an exception";
    case EVO_EPROGRAM:
        return "the program failed";
    case EVO_SCHEDULE_STOP:
        return "EVO_SCHEDULE_STOP was returned outside a schedule";
    case EVO_ESHORT:
        return status > -ERRNO_LIMIT ? evo_get_errno_text(-status) : "unexpected end of file";
    default:
        break;
    }
    if (status <= EVO_HTTP_ERROR(400) && status >= EVO_HTTP_ERROR(599))
        return "the application answered with an HTTP error";
    if (evo_gai_error(status))
        return gai_strerror(evo_gai_error(status));
    if (status > -ERRNO_LIMIT)
        return evo_get_errno_text(-status);
    return "unknown status";
}

const char *evo_version(void)
{
    return EVO_VERSION;
}
