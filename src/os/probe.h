/* USDT probes, under the provider "evoffload". Each is one no-op instruction until it is traced. */
#ifndef EVO_OS_PROBE_H
#define EVO_OS_PROBE_H

#include "os/system.h"

/* On other systems, <sys/sdt.h> is for kernel code or requires an extra build step. */
#if EVO_LINUX_EXTRAS && __has_include(<sys/sdt.h>) && !defined(__clang_analyzer__)
#include <sys/sdt.h>
#define EVO_PROBE(name, arg0, arg1, arg2) DTRACE_PROBE3(evoffload, name, arg0, arg1, arg2)
#else
#define EVO_PROBE(name, arg0, arg1, arg2) ((void)(arg0), (void)(arg1), (void)(arg2))
#endif

#endif
