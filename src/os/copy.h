/* Copies between files inside the kernel. */
#ifndef EVO_OS_COPY_H
#define EVO_OS_COPY_H

#include "os/system.h"

#include <unistd.h>

#if EVO_LINUX_EXTRAS
#include <sys/syscall.h>
#endif

/* Reads and writes at each descriptor's file position. Unless the result is positive, the caller
 * must copy the remainder with read() and write(): the kernel rejects many pairs of files, and may
 * copy nothing from a file that reports a wrong size. */
static inline ssize_t evo_os_copy_range(int source_fd, int destination_fd, size_t length)
{
#if EVO_LINUX_EXTRAS && defined(SYS_copy_file_range)
    return syscall(SYS_copy_file_range, source_fd, NULL, destination_fd, NULL, length, 0);
#else
    (void)source_fd, (void)destination_fd, (void)length;
    return 0;
#endif
}

#endif
