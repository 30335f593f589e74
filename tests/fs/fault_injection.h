/* Counts the library's calls to libc and injects faults into them, through the linker's --wrap.
 * Only relative paths, and descriptors on the working directory's file system, are affected. */
#ifndef TESTS_FS_FAULT_INJECTION_H
#define TESTS_FS_FAULT_INJECTION_H

#include "os/files.h"
#include "support/gate.h"

enum {
    CALL_OPEN = 1 << 0,
    CALL_READ = 1 << 1,
    CALL_WRITE = 1 << 2,
    CALL_CLOSE = 1 << 3,
    CALL_FSYNC = 1 << 4,
    CALL_FDATASYNC = 1 << 5,
    CALL_RENAME = 1 << 6,
    CALL_CHOWN = 1 << 7,
    CALL_SEND_FILE = 1 << 8,
    CALL_OTHER = 1 << 9,
    CALL_CHMOD = 1 << 10,
    CALL_DISK = (1 << 11) - 1, /* All of the above: the calls that may wait for a device. */
    CALL_ALLOCATE = 1 << 11,
    CALL_TYPE_COUNT = 12
};

struct fault {
    int call_mask;      /* The CALL_* types to intercept. */
    int skip_count;     /* The number of matching calls to skip first. */
    int max_injections; /* The maximum number of injections, or 0 for no limit. */
    /* The effects of an injection. */
    struct gate *gate;
    size_t max_length; /* Limits the length of a read or write. */
    int error;
};

/* Replaces the active fault. */
void set_fault(struct fault fault);
#define INJECT_FAULT(...) set_fault((struct fault){__VA_ARGS__})
/* Disables the active fault, and returns the number of injections. */
int clear_fault(void);

/* The number of calls of the types in `call_mask` since reset_call_counts(). */
int get_call_count(int call_mask);
int get_loop_call_count(int call_mask);
void reset_call_counts(void);

void simulate_missing_openat2(bool is_enabled);
void simulate_missing_d_type(void);

/* When a positive timeout of poll() expires. */
enum poll_timeout_mode { POLL_TIMEOUT_REAL, POLL_TIMEOUT_IMMEDIATE, POLL_TIMEOUT_NEVER };
void set_poll_timeout_mode(enum poll_timeout_mode mode);

/* Resets all of the above, and records the working directory's file system type. */
void reset_fault_injection(void);

#endif
