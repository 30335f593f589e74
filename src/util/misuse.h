/* Argument checks, which log the invalid parameter and return an error status. */
#ifndef EVO_UTIL_MISUSE_H
#define EVO_UTIL_MISUSE_H

#include "os/compiler.h"

#include <errno.h>
#include <evoffload/os.h>
#include <inttypes.h>

/* Logs "call: message". Each pair of `call` and `format` has its own rate limit. */
void evo_log_misuse(const char *call, const char *format, ...) EVO_COLD
    __attribute__((format(printf, 2, 3)));

/* Lets a caller ignore the result of the macro below without an unused-value warning. */
static inline int evo_pass_status(int status)
{
    return status;
}

/* Logs as evo_log_misuse() and evaluates to `status`. It is a macro because the static analyzer
 * does not follow variadic functions, and would not know that the result is an error. */
#define evo_log_error_status(status, call, ...)                                                    \
    (evo_log_misuse(call, __VA_ARGS__), evo_pass_status(status))

/* For an invalid argument of the enclosing function. The message names the parameter and its
 * value. */
#define EVO_INVALID(...) evo_log_error_status(-EINVAL, __func__, __VA_ARGS__)

static inline int evo_log_forked_error(const char *call)
{
    return evo_log_error_status(
        EVO_EFORKED, call, "the object was inherited across fork(); free it and create another");
}

static inline bool evo_is_duration(int64_t ms)
{
    return ms >= 0 && ms <= EVO_MAX_DURATION_MS;
}

/* A timeout may be negative, as `deadline - now` is once the deadline has passed. */
static inline bool evo_is_timeout(int64_t ms)
{
    return ms >= -EVO_MAX_DURATION_MS && ms <= EVO_MAX_DURATION_MS;
}

static inline int evo_check_named_timeout(const char *parameter, int64_t ms, bool allows_forever,
                                          const char *call)
{
    if (evo_is_timeout(ms) || (allows_forever && ms == EVO_FOREVER))
        return 0;
    return evo_log_error_status(-EINVAL, call,
                                "%s is %" PRId64
                                ", a duration that exceeds EVO_MAX_DURATION_MS; did it overflow?",
                                parameter, ms);
}

/* The message uses the text of `ms` as the parameter's name. */
#define evo_check_timeout(ms, call) evo_check_named_timeout(#ms, ms, true, call)
#define evo_check_finite_timeout(ms, call) evo_check_named_timeout(#ms, ms, false, call)

/* Returns 0, or -EINVAL if a word of `reserved`, which is `size` bytes long, is not zero. It logs
 * through the public evo_log(), so that the HTTP library can use it too. */
static inline int evo_check_reserved(const uint64_t *reserved, size_t size, const char *call)
{
    for (size_t i = 0; i < size / sizeof *reserved; i++) {
        if (reserved[i]) {
            evo_log("%s: reserved[%zu] is %" PRIu64 ", but must be 0; zero-initialize the config",
                    call, i, reserved[i]);
            return -EINVAL;
        }
    }
    return 0;
}

#define EVO_CHECK_RESERVED(config, call)                                                           \
    evo_check_reserved((config)->reserved, sizeof(config)->reserved, call)

/* The failure path of a call that returns a pointer: sets errno from `status` and returns NULL. */
static inline void *evo_fail_with_errno(int status)
{
    errno = -status;
    return NULL;
}

#endif
