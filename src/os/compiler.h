/* Compiler extensions beyond C11, and utility macros. */
#ifndef EVO_OS_COMPILER_H
#define EVO_OS_COMPILER_H

#include <limits.h>
#include <stddef.h>

#define EVO_CACHE_LINE 64
/* Prevents false sharing. CPUs prefetch cache lines in pairs, hence the factor of 2. */
#define EVO_CACHE_ALIGNED _Alignas(2 * EVO_CACHE_LINE)
#define EVO_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define EVO_COLD __attribute__((cold, noinline))
#define EVO_CONTAINER_OF(pointer, type, member)                                                    \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define EVO_MIN(a, b) ((a) < (b) ? (a) : (b))
#define EVO_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Hints to the CPU that the caller is in a spin-wait loop. */
static inline void evo_cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#endif
