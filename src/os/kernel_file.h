/* Reads the small files of /proc and /sys. */
#ifndef EVO_OS_KERNEL_FILE_H
#define EVO_OS_KERNEL_FILE_H

#include <fcntl.h>
#include <stdbool.h>
#include <unistd.h>

/* Reads up to `size` - 1 bytes into `text` and terminates them. Returns false on failure or if the
 * file is empty. */
static inline bool evo_kernel_file_read(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

#endif
