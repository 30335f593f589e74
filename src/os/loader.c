#include "os/loader.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __APPLE__
#include <dlfcn.h>
#else
#include <link.h>
#endif

#ifdef __GLIBC__
static int add_tls_size(struct dl_phdr_info *module, size_t size, void *total_size)
{
    (void)size;
    for (size_t i = 0; i < module->dlpi_phnum; i++)
        if (module->dlpi_phdr[i].p_type == PT_TLS)
            *(size_t *)total_size += module->dlpi_phdr[i].p_memsz + module->dlpi_phdr[i].p_align;
    return 0;
}
#endif

size_t evo_get_tls_size(void)
{
    size_t total_size = 0;
#ifdef __GLIBC__
    dl_iterate_phdr(add_tls_size, &total_size);
#endif
    return total_size;
}

static void set_location(struct evo_code_location *location, const char *path, uintptr_t offset)
{
    const char *slash = strrchr(path, '/');
    (void)snprintf(location->file, sizeof location->file, "%s", slash ? slash + 1 : path);
    location->offset = offset;
}

#ifdef __APPLE__

bool evo_locate_code(uintptr_t address, struct evo_code_location *location)
{
    Dl_info module;
    if (!dladdr((const void *)address, &module))
        return false;
    set_location(location, module.dli_fname, address - (uintptr_t)module.dli_fbase);
    return true;
}

#else

struct code_search {
    uintptr_t address;
    struct evo_code_location *location;
};

static int locate_in_module(struct dl_phdr_info *module, size_t size, void *search_pointer)
{
    (void)size;
#ifdef __linux__
    const char *program_name = program_invocation_name;
#else
    const char *program_name = getprogname();
#endif
    const struct code_search *search = search_pointer;
    uintptr_t offset = search->address - module->dlpi_addr;
    for (size_t i = 0; i < module->dlpi_phnum; i++) {
        if (module->dlpi_phdr[i].p_type != PT_LOAD ||
            offset - module->dlpi_phdr[i].p_vaddr >= module->dlpi_phdr[i].p_memsz)
            continue;
        /* Some systems give the main executable no name, and musl may name it /proc/self/exe. */
        const char *path = module->dlpi_name;
        bool has_path = path && *path && strcmp(path, "/proc/self/exe") != 0;
        set_location(search->location, has_path ? path : program_name, offset);
        return 1;
    }
    return 0;
}

/* Does not use dladdr(), which would block while a task is stuck in dlopen(). */
bool evo_locate_code(uintptr_t address, struct evo_code_location *location)
{
    return dl_iterate_phdr(locate_in_module, &(struct code_search){address, location});
}

#endif
