/* For tests that wrap calls to libc, by the names that glibc gives them with 64-bit file offsets.
 * musl has only the plain names, so a Makefile.inc wraps both. */
#ifndef TESTS_WRAPPING_H
#define TESTS_WRAPPING_H

#include <limits.h>

#ifndef __GLIBC__
#define __real_fcntl64 __real_fcntl
#define __wrap_fcntl64 __wrap_fcntl
#define __real_fstat64 __real_fstat
#define __wrap_fstat64 __wrap_fstat
#define __real_fstatat64 __real_fstatat
#define __wrap_fstatat64 __wrap_fstatat
#define __real_ftruncate64 __real_ftruncate
#define __wrap_ftruncate64 __wrap_ftruncate
#define __real_open64 __real_open
#define __wrap_open64 __wrap_open
#define __real_openat64 __real_openat
#define __wrap_openat64 __wrap_openat
#define __real_pread64 __real_pread
#define __wrap_pread64 __wrap_pread
#define __real_preadv64v2 __real_preadv2
#define __wrap_preadv64v2 __wrap_preadv2
#define __real_pwrite64 __real_pwrite
#define __wrap_pwrite64 __wrap_pwrite
#define __real_pwritev64 __real_pwritev
#define __wrap_pwritev64 __wrap_pwritev
#define __real_readdir64 __real_readdir
#define __wrap_readdir64 __wrap_readdir
#define __real_sendfile64 __real_sendfile
#define __wrap_sendfile64 __wrap_sendfile
#define __real_truncate64 __real_truncate
#define __wrap_truncate64 __wrap_truncate
#endif

#endif
