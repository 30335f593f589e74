/**
 * @file os.h
 * Status codes, logging, the CPU count and the library version.
 *
 * A status is 0 or more for success, a negative errno, or one of the library's own
 * codes, which are negative and outside errno's range. Every call that returns a status
 * returns -EINVAL for a NULL or out-of-range argument, and logs the cause. It returns
 * EVO_EFORKED for an object that had work before a fork(). Every call that creates an
 * object returns NULL on failure and sets errno to the negated status. Describe that
 * with `evo_strerror(-errno)`, because strerror() does not know the library's codes.
 *
 * Durations are in milliseconds on the monotonic clock, up to EVO_MAX_DURATION_MS. A
 * timeout argument may be negative, down to -EVO_MAX_DURATION_MS, as `deadline - now`
 * can be, and is then treated as 0. For no timeout, pass EVO_FOREVER, not -1.
 */
#ifndef EVOFFLOAD_OS_H
#define EVOFFLOAD_OS_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EVO_API __attribute__((visibility("default")))
#define EVO_MUST_USE __attribute__((warn_unused_result))

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The version of these headers; evo_version() returns that of the library.
 *
 * A program runs, without being rebuilt, with any later library of the same soname:
 * calls are only added, and structs grow only into their reserved fields. The
 * changelog names any exception.
 */
#define EVO_VERSION "0.3.0"

/** The major number of EVO_VERSION. */
#define EVO_VERSION_MAJOR 0

/** The minor number of EVO_VERSION. */
#define EVO_VERSION_MINOR 3

/** The patch number of EVO_VERSION. */
#define EVO_VERSION_PATCH 0

/** The version as one number, for `#if`: 1.2.3 is 10203. */
#define EVO_VERSION_NUMBER (EVO_VERSION_MAJOR * 10000 + EVO_VERSION_MINOR * 100 + EVO_VERSION_PATCH)

/** The library's own statuses. */
enum {
    EVO_EFULL = -10001,      /**< The pool or lane is at capacity. */
    EVO_ESHUTDOWN = -10002,  /**< The pool or bridge accepts no more work. */
    EVO_ECANCELED = -10003,  /**< The work was cancelled before it completed. */
    EVO_ETIMEDOUT = -10004,  /**< A timeout or deadline expired. */
    EVO_EDISCARDED = -10005, /**< Dropped by a discard policy. */
    EVO_EBLOCKING = -10006,  /**< The call would block a loop, or deadlock. */
    EVO_ETHREAD = -10007,    /**< Called from the wrong thread. */
    EVO_EFORKED = -10008,    /**< The object belongs to the parent process. */
    EVO_EPENDING = -10009,   /**< The job has not completed yet. */
    EVO_EDROPPED = -10010,   /**< The promise was freed without a result. */
    EVO_EEMPTY = -10011,     /**< evo_any() or evo_race() received no futures. */
    EVO_EEXCEPTION = -10012, /**< A C++ stage threw an exception, which was logged. */
    EVO_EPROGRAM = -10100    /**< A subprocess exited with a nonzero code or by a signal. */
};

/**
 * Returned by scheduled work to end its schedule. The run counts as a success with
 * status 0, also in the pool's statistics and hooks. From other work it is an error.
 */
enum { EVO_SCHEDULE_STOP = -10200 };

#if defined(__FreeBSD__) || defined(__OpenBSD__) || defined(__DragonFly__)
#define EVO_ESHORT (-10013)
#else
/** The status for an unexpected end of file: -ENODATA, on systems that define ENODATA. */
#define EVO_ESHORT (-ENODATA)
#endif

/**
 * The status of a failure that sends the HTTP client `code`, from 400 to 599:
 * `return EVO_HTTP_ERROR(404);`. The client receives a short error page, or the
 * handler's headers and body if evo_http_set_code() was called with the same `code`.
 */
#define EVO_HTTP_ERROR(code) (-11000 - (code))

/** The status that encodes a getaddrinfo() error, such as EAI_NONAME. */
#define EVO_EAI(code) (-20000 + (code))

/** The maximum duration that any call accepts: 100 years. */
#define EVO_MAX_DURATION_MS INT64_C(3155760000000)

/** The timeout value that means no timeout. */
#define EVO_FOREVER INT64_MAX

/**
 * Get the message for `status`. Any non-negative `status` is a success.
 *
 * Threads: any.
 *
 * Returns: a string that remains valid until this thread's next call.
 */
EVO_API const char *evo_strerror(int status);

/**
 * Get the getaddrinfo() error that `status` encodes.
 *
 * Threads: any.
 *
 * Returns: the EAI_ code, or 0 if `status` is not a resolver error.
 */
EVO_API int evo_gai_error(int status);

/** A log callback. It runs on any thread, and `line` contains no control character. */
typedef void (*evo_log_fn)(const char *line, void *context);

/**
 * Set the log callback for the whole process. NULL restores the default log.
 *
 * The default log writes to stderr and never blocks a loop: a loop's lines are queued
 * for a writer thread. exit() flushes the queue; abort() and _exit() do not. If
 * stderr stalls and the queue fills, lines are dropped and their count is logged.
 *
 * A line that another thread is logging may still reach the previous callback.
 *
 * Threads: any.
 */
EVO_API void evo_set_log(evo_log_fn callback, void *context);

/**
 * Write one line to the library's log.
 *
 * Control characters become '?', and the message is truncated to 511 bytes. Each
 * `format` is limited to 10 lines a second. The count of suppressed lines is
 * appended to the next line with that `format`; the default log also reports it when
 * the second ends, and at exit. errno is preserved.
 *
 * Threads: any.
 */
EVO_API void evo_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

/**
 * Count the CPUs that this thread can use: those in its affinity mask, limited by
 * the cgroup's CPU quota rounded up. If the mask is unavailable, the online CPUs
 * are counted.
 *
 * Threads: any.
 *
 * Returns: at least 1.
 */
EVO_API int evo_cpu_count(void);

/**
 * Get the version of the library that is loaded, in the form of EVO_VERSION.
 *
 * Threads: any.
 */
EVO_API const char *evo_version(void);

#ifdef __cplusplus
}
#endif
#endif
