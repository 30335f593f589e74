#include "descriptors.h"

#include <sys/resource.h>

enum {
    FDS_PER_WORKER =
        3, /* A replaced root, an intermediate directory, and a disconnected client's file. */
    FDS_PER_LOOP = 12,
    FDS_PER_PROCESS = 32
};

/* Raises RLIMIT_NOFILE towards `requested`, and returns the resulting soft limit. */
static rlim_t raise_descriptor_limit(rlim_t requested)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return requested;
    /* macOS rejects values above a maximum that is lower than the hard limit. */
    for (rlim_t candidate = requested < limit.rlim_max ? requested : limit.rlim_max;
         candidate > limit.rlim_cur; candidate /= 2) {
        if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){candidate, limit.rlim_max}) == 0)
            return candidate;
    }
    return limit.rlim_cur;
}

void descriptors_reserve(struct options *options)
{
    /* A download uses the socket, the file, and with sendfile() a duplicate of the socket. */
    rlim_t fds_per_connection = options->use_sendfile ? 3 : 2;
    rlim_t fixed_count = FDS_PER_PROCESS + (rlim_t)options->thread_count * FDS_PER_WORKER +
                         (rlim_t)options->loop_count *
                             (FDS_PER_LOOP + RESERVED_CONNECTION_COUNT * fds_per_connection);
    rlim_t required_count = fixed_count + (rlim_t)options->max_connections * fds_per_connection;
    /* The factor of 2 allows for descriptors that were inherited or are waiting to be closed. */
    rlim_t limit = raise_descriptor_limit(2 * required_count);
    if (limit >= required_count)
        return;
    /* With few connections, few workers hold descriptors, so `fixed_count` is an
     * overestimate. */
    rlim_t available_count = limit > 2 * fixed_count ? limit - fixed_count : limit / 2;
    if (available_count / fds_per_connection < (rlim_t)options->max_connections)
        options->max_connections =
            available_count < fds_per_connection ? 1 : (int)(available_count / fds_per_connection);
}
