/* Detects the platform from compiler macros, so that the library needs no configure step. */
#ifndef EVO_OS_SYSTEM_H
#define EVO_OS_SYSTEM_H

/* The library requires only POSIX; Linux-specific calls are optional. EVO_NO_LINUX_EXTRAS disables
 * them all, so that the code for other systems can be tested on Linux. */
#if defined(__linux__) && !defined(EVO_NO_LINUX_EXTRAS)
#define EVO_LINUX_EXTRAS 1
#else
#define EVO_LINUX_EXTRAS 0
#endif

#endif
