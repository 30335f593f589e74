#include "fs/directory.h"

#include <dirent.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/socket.h>

char random_data[RANDOM_DATA_SIZE];

static char test_directory[PATH_MAX];
static int previous_directory_fd;
static evo_file *managed_files[8];
static int managed_file_count;

static void generate_random_data(void)
{
    static bool is_generated;
    uint64_t rng_state = harness_get_seed();
    for (size_t i = 0; !is_generated && i < RANDOM_DATA_SIZE; i += sizeof rng_state) {
        uint64_t random_word = harness_get_random(&rng_state);
        memcpy(random_data + i, &random_word, sizeof random_word);
    }
    is_generated = true;
}

void enter_test_directory(void)
{
    const char *parent = getenv("TMPDIR");
    snprintf(test_directory, sizeof test_directory, "%s/evo-fs-XXXXXX", parent ? parent : "/tmp");
    previous_directory_fd = open(".", O_PATH | O_CLOEXEC);
    REQUIRE(previous_directory_fd >= 0 && mkdtemp(test_directory) && chdir(test_directory) == 0);
    umask(022);
    generate_random_data();
    open_leak_checked_fixture();
    reset_fault_injection();
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *ftw_state)
{
    (void)info, (void)type;
    return ftw_state->level > 0 ? remove(path) : 0;
}

void clear_test_directory(void)
{
    REQUIRE(nftw(".", remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0);
}

void leave_test_directory(void)
{
    reset_fault_injection();
    close_managed_files();
    close_leak_checked_fixture();
    clear_test_directory();
    REQUIRE(fchdir(previous_directory_fd) == 0 && close(previous_directory_fd) == 0 &&
            rmdir(test_directory) == 0);
}

/* These helpers use stdio, whose calls are not wrapped. */
void write_file_bytes(const char *path, const void *data, size_t length)
{
    FILE *file = fopen(path, "we");
    REQUIRE(file && fwrite(data, 1, length, file) == length && fclose(file) == 0);
}

void write_file_text(const char *path, const char *text)
{
    write_file_bytes(path, text, strlen(text));
}

bool file_has_bytes(const char *path, const void *data, size_t length)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char *contents = calloc(1, length + 1);
    REQUIRE(contents != NULL);
    bool is_equal =
        fread(contents, 1, length + 1, file) == length && memcmp(contents, data, length) == 0;
    free(contents);
    fclose(file);
    return is_equal;
}

bool file_has_text(const char *path, const char *text)
{
    return file_has_bytes(path, text, strlen(text));
}

void create_symlink(const char *path, const char *target)
{
    REQUIRE(symlink(target, path) == 0);
}

void create_directory(const char *path)
{
    REQUIRE(mkdir(path, 0777) == 0);
}

struct stat get_lstat(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 ? info : (struct stat){0};
}

int count_entries(const char *path)
{
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, NULL);
    REQUIRE(count >= 2);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return count - 2;
}

evo_file *adopt_managed_file(int fd)
{
    evo_file *file = evo_file_adopt(fd);
    REQUIRE(file && managed_file_count < COUNT_OF(managed_files));
    managed_files[managed_file_count++] = file;
    return file;
}

evo_file *open_managed_file(const char *path, int flags)
{
    return adopt_managed_file(open(path, flags | O_CLOEXEC, 0666));
}

evo_file *create_random_file(size_t length)
{
    write_file_bytes("file", random_data, length);
    return open_managed_file("file", O_RDWR);
}

void close_managed_files(void)
{
    for (; managed_file_count > 0; managed_files[managed_file_count] = NULL) {
        evo_file *file = managed_files[--managed_file_count];
        if (fixture.bridge)
            CHECK_EQ(await_status(evo_fs_close(fixture.bridge, fixture.pool, file)), 0);
        else
            evo_file_unref(file);
    }
}

bool compare_and_free_bytes(evo_bytes *bytes, const void *data, size_t length)
{
    bool is_equal = bytes && CHECK_EQ(bytes->length, length) &&
                    memcmp(bytes->data, data, length) == 0 && bytes->data[length] == '\0';
    free(bytes);
    return is_equal;
}

void open_pipe_or_sockets(int fds[2], bool use_sockets)
{
    REQUIRE((use_sockets ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds)
                         : pipe2(fds, O_CLOEXEC)) == 0);
}

evo_future *read_at(evo_file *file, size_t length, int64_t offset)
{
    return evo_fs_read(fixture.bridge, fixture.pool, file, length, offset);
}

evo_future *write_text(evo_file *file, const char *text, int64_t offset)
{
    return evo_fs_write(fixture.bridge, fixture.pool, file, text, strlen(text), offset);
}

bool resolves_to_bytes(evo_future *future, const void *data, size_t length)
{
    return compare_and_free_bytes(await_value(future), data, length);
}

bool resolves_to_text(evo_future *future, const char *text)
{
    return resolves_to_bytes(future, text, strlen(text));
}
