/* A source of bytes that other processes cannot predict. */
#ifndef EVO_OS_ENTROPY_H
#define EVO_OS_ENTROPY_H

#include "os/system.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#if EVO_LINUX_EXTRAS
#include <sys/auxv.h>
#endif
#ifdef __APPLE__
#include <sys/random.h>
#endif

/* Fills `secret`, and returns 0 or a negative errno. On Linux it reads the bytes that the kernel
 * passed to exec(), so it neither blocks nor makes a system call that a seccomp filter may forbid.
 * libc derives its stack canary from those bytes: use them only as the key of a keyed hash. */
static inline int evo_get_process_secret(uint64_t secret[2])
{
#if EVO_LINUX_EXTRAS
    const void *bytes = (const void *)getauxval(AT_RANDOM); /* NOLINT(performance-no-int-to-ptr) */
    if (bytes) {
        memcpy(secret, bytes, 2 * sizeof *secret);
        return 0;
    }
#endif
    return getentropy(secret, 2 * sizeof *secret) == 0 ? 0 : -errno;
}

#endif
