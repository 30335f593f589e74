/**
 * @file process.h
 * Running another program, and collecting what it writes.
 */
#ifndef EVOFFLOAD_PROCESS_H
#define EVOFFLOAD_PROCESS_H

#include <evoffload/fs.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The options of evo_process_run(). */
typedef struct evo_process_config {
    /** The program's whole standard input, which is copied. Default: empty. */
    const void *input;
    /** The length of `input` in bytes. */
    size_t input_length;
    /** A NULL-terminated array of "NAME=value" strings, which is copied. Default: `environ`. */
    const char *const *environment;
    /** The limit in bytes on standard output, and separately on standard error. Default 16 MiB. */
    size_t max_output;
    /** The delay between SIGTERM and SIGKILL. Default 1000; accepts EVO_FOREVER. */
    int64_t grace_ms;
    /**
     * The limit on the run time, measured from the program's start. Unlike evo_timeout(),
     * this timeout delivers the output so far. Default: no limit; accepts EVO_FOREVER.
     */
    int64_t timeout_ms;
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[5];
} evo_process_config;

/** A program's exit status and output, in a single allocation that free() releases. */
typedef struct evo_process_result {
    int exit_code;    /**< -1 if a signal terminated the program, or with -ECHILD. */
    int signal;       /**< The signal that terminated the program, or 0. */
    evo_bytes output; /**< The captured standard output. */
    evo_bytes errors; /**< The captured standard error. */
} evo_process_result;

/**
 * Start a chain that runs a program until it has exited and closed its output.
 *
 * `argv` is NULL-terminated, is copied, and is not interpreted by a shell. `argv[0]`
 * is searched for in this process's PATH unless it contains a slash. `config` may be
 * NULL. The program occupies a worker of `pool`, so the pool's size limits how many
 * programs run concurrently.
 *
 * The program starts in a new session and process group, with no controlling
 * terminal, no signal blocked or ignored, and only its three standard descriptors.
 * Cancellation, `timeout_ms` or exceeding `max_output` sends SIGTERM to the group,
 * and SIGKILL to any of its processes that remain after `grace_ms`. The program is
 * always reaped before the chain's final callback.
 *
 * The status is 0 for exit code 0, and EVO_EPROGRAM for another exit code or a
 * signal. It is EVO_ETIMEDOUT after `timeout_ms`, -EFBIG if `max_output` was exceeded,
 * and -ECHILD if this process ignores SIGCHLD or reaped the program itself. With each
 * of these the value is an evo_process_result with the output so far, which a recover
 * stage can read. A failed start gives its errno, such as -ENOENT, and no value.
 * After evo_timeout() or evo_queue_deadline() expires there is no value either.
 *
 * Threads: the bridge's.
 *
 * Returns: a future, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_process_run(evo_bridge *bridge, evo_pool *pool,
                                                 const char *const *argv,
                                                 const evo_process_config *config);

#ifdef __cplusplus
}
#endif
#endif
