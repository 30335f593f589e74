/* An FS_TEST runs on the fixture's loop, in its own empty working directory, with umask 022. */
#ifndef TESTS_FS_DIRECTORY_H
#define TESTS_FS_DIRECTORY_H

#include "fs/fault_injection.h"
#include "fs/outcome.h"

#include <evoffload/fs.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

void enter_test_directory(void);
void leave_test_directory(void);
void clear_test_directory(void);

#define FS_TEST(name)                                                                              \
    static void name##_body(void);                                                                 \
    TEST(name)                                                                                     \
    {                                                                                              \
        enter_test_directory();                                                                    \
        name##_body();                                                                             \
        leave_test_directory();                                                                    \
    }                                                                                              \
    static void name##_body(void)

/* Pseudorandom bytes, generated from the test seed. */
enum { RANDOM_DATA_SIZE = 1 << 20 };
extern char random_data[RANDOM_DATA_SIZE];

void write_file_bytes(const char *path, const void *data, size_t length);
void write_file_text(const char *path, const char *text);
bool file_has_bytes(const char *path, const void *data, size_t length);
bool file_has_text(const char *path, const char *text);
void create_symlink(const char *path, const char *target);
void create_directory(const char *path);
/* Returns the result of lstat(), or a zeroed struct if `path` does not exist. */
struct stat get_lstat(const char *path);
int count_entries(const char *path);

/* The fixture closes these files after the test. */
evo_file *adopt_managed_file(int fd);
evo_file *open_managed_file(const char *path, int flags);
/* Creates "file" from the first `length` bytes of `random_data`, and opens it with O_RDWR. */
evo_file *create_random_file(size_t length);
void close_managed_files(void);

/* Creates a socket pair if `use_sockets`, and otherwise a pipe. */
void open_pipe_or_sockets(int fds[2], bool use_sockets);

/* These start an operation on the fixture's pool. */
evo_future *read_at(evo_file *file, size_t length, int64_t offset);
evo_future *write_text(evo_file *file, const char *text, int64_t offset);

/* These wait for `future` and compare its evo_bytes value. */
bool resolves_to_bytes(evo_future *future, const void *data, size_t length);
bool resolves_to_text(evo_future *future, const char *text);
/* Compares `bytes` with `data`, and frees `bytes`, which may be NULL. */
bool compare_and_free_bytes(evo_bytes *bytes, const void *data, size_t length);

#endif
