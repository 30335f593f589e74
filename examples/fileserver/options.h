#ifndef FILESERVER_OPTIONS_H
#define FILESERVER_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/time.h>

enum {
    MAX_LOOPS = 256,
    RESERVED_CONNECTION_COUNT =
        4, /* Per loop, beyond its limit: for /-/health if the disk is stalled. */
    EXIT_USAGE = 2
};

struct options {
    const char *root;
    const char *bind_address;
    bool serves_dotfiles;
    bool serves_metrics;
    bool use_sendfile;
    int port;
    int loop_count;
    int thread_count;
    int queue_capacity;
    int max_connections;
    int max_header_size;
    int timeout_ms;
    int idle_timeout_ms;
    int drain_timeout_ms;
};

/* Exits after --help, --version or an invalid argument. */
struct options options_parse(int argc, char **argv);

/* Prints the program's name and a message to stderr, and exits with `exit_code`. */
_Noreturn void exit_with_error(int exit_code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Returns `object`. If it is NULL, exits with a message that names `description` and errno. */
void *require_object(void *object, const char *description);

struct timeval convert_ms_to_timeval(int duration_ms);

#endif
