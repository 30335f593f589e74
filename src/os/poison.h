/* Marks memory that a cache holds, so that AddressSanitizer reports a use of it after its release.
 * The references are weak, so this works when only the program was built with the sanitizer. */
#ifndef EVO_OS_POISON_H
#define EVO_OS_POISON_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __ELF__
/* NOLINTBEGIN(bugprone-reserved-identifier): these are the sanitizer's public interface. */
__attribute__((weak, visibility("default"))) void
__asan_poison_memory_region(const volatile void *memory, size_t size);
__attribute__((weak, visibility("default"))) void
__asan_unpoison_memory_region(const volatile void *memory, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */
#endif

static inline void evo_set_memory_poisoned(void *memory, size_t size, bool is_poisoned)
{
#ifdef __ELF__
    if (__asan_poison_memory_region)
        (is_poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)(memory, size);
#else
    (void)memory, (void)size, (void)is_poisoned;
#endif
}

#endif
