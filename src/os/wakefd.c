#include "os/wakefd.h"

#include "os/clock.h"
#include "os/pipe.h"
#include "os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <unistd.h>

#if EVO_LINUX_EXTRAS
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#endif

int evo_wakefd_open(struct evo_wakefd *wake)
{
    int fds[2];
#if EVO_LINUX_EXTRAS
    fds[0] = fds[1] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fds[0] < 0)
        return -errno;
#else
    int status = evo_pipe_open(fds, O_NONBLOCK);
    if (status < 0)
        return status;
#endif
    *wake = (struct evo_wakefd){fds[0], fds[1]};
    return 0;
}

int evo_wakefd_open_delayed(struct evo_wakefd *wake)
{
    int fd = -1;
#if EVO_LINUX_EXTRAS
    fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
#endif
    *wake = (struct evo_wakefd){fd, fd};
    return fd < 0 ? -ENOTSUP : 0;
}

static int duplicate_descriptor(int source_fd, int target_fd)
{
    return dup2(source_fd, target_fd) < 0 || fcntl(target_fd, F_SETFD, FD_CLOEXEC) < 0 ? -errno : 0;
}

int evo_wakefd_reopen(const struct evo_wakefd *wake, int (*open_wakefd)(struct evo_wakefd *))
{
    struct evo_wakefd replacement = {-1, -1};
    int status = open_wakefd(&replacement);
    if (status)
        return status;
    status = duplicate_descriptor(replacement.read_end, wake->read_end);
    if (!status)
        status = duplicate_descriptor(replacement.write_end, wake->write_end);
    evo_wakefd_close(&replacement);
    return status;
}

void evo_wakefd_close(const struct evo_wakefd *wake)
{
    if (wake->read_end >= 0)
        close(wake->read_end);
    if (wake->write_end != wake->read_end)
        close(wake->write_end);
}

/* The descriptor is non-blocking, so write() cannot fail with EINTR. EAGAIN is harmless, because a
 * full pipe is already readable. */
void evo_wakefd_signal(const struct evo_wakefd *wake)
{
    const uint64_t increment = 1;
    ssize_t written_size = write(wake->write_end, &increment, sizeof increment);
    (void)written_size;
}

bool evo_wakefd_signal_delayed(const struct evo_wakefd *wake, unsigned delay_us)
{
#if EVO_LINUX_EXTRAS
    struct itimerspec timer_spec = {.it_value = evo_to_timespec(delay_us * EVO_US)};
    return wake->write_end >= 0 && timerfd_settime(wake->write_end, 0, &timer_spec, NULL) == 0;
#else
    (void)wake, (void)delay_us;
    return false;
#endif
}

void evo_wakefd_clear(const struct evo_wakefd *wake)
{
    uint64_t signal_buffer[16];
    while (wake->read_end >= 0 && read(wake->read_end, signal_buffer, sizeof signal_buffer) ==
                                      (ssize_t)sizeof signal_buffer)
        ;
}
