/* Simulates a stalled disk in the file server, through the linker's --wrap. A worker that opens
 * "stall/NAME" prints a line, blocks until standard input reaches end of file, and then opens
 * NAME. */
#include <evoffload/fs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

evo_file *__real_evo_file_open_beneath(evo_file *root_fd, const char *path);

evo_file *__wrap_evo_file_open_beneath(evo_file *root_fd, const char *path)
{
    static const char prefix[] = "stall/";
    if (strncmp(path, prefix, strlen(prefix)) == 0) {
        path += strlen(prefix);
        dprintf(STDOUT_FILENO, "stalled\n");
        char byte;
        while (read(STDIN_FILENO, &byte, 1) > 0)
            continue;
    }
    return __real_evo_file_open_beneath(root_fd, path);
}
