/* Queries the dynamic loader about the executable and its shared libraries. */
#ifndef EVO_OS_LOADER_H
#define EVO_OS_LOADER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns the number of bytes of each thread's stack that libc uses for thread-local storage. */
size_t evo_get_tls_size(void);

struct evo_code_location {
    char file[256];   /* The base name of the executable or library. */
    uintptr_t offset; /* The address to pass to addr2line. */
};

/* Finds the module that contains `address`. If there is none, returns false and leaves `location`
 * unchanged. */
bool evo_locate_code(uintptr_t address, struct evo_code_location *location);

#endif
