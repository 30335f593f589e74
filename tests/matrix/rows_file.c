/* The rows of fs.h, path.h and process.h. Each call has its own directory, in which `call->path`
 * is a file that contains INITIAL_TEXT, and `call->new_path` does not exist. */
#include "matrix/row.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define INITIAL_TEXT "initial."
#define NEW_TEXT "new."
#define NEW_TIME ((evo_file_time){.seconds = NEW_SECONDS})

enum { INITIAL_LENGTH = 8, NEW_LENGTH = 4, NEW_MODE = 0604, NEW_SECONDS = 1000000 };

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *position)
{
    (void)info, (void)type, (void)position;
    return remove(path);
}

void remove_directory_tree(const char *path)
{
    REQUIRE(nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS) == 0);
}

static void release_files(struct call *call)
{
    evo_file_unref(call->file);
    if (call->connection)
        bufferevent_free(call->connection);
    else if (call->buffer)
        evbuffer_free(call->buffer);
    remove_directory_tree(call->directory);
}

static void start_predecessors(struct call *call, evo_pool *pool)
{
    evo_file_time unchanged = {.nanoseconds = EVO_FS_TIME_KEEP};
    evo_bridge *bridge = call->bridge;
    evo_future *futures[] = {
        evo_fs_lutime(bridge, pool, call->path, unchanged, unchanged),
        evo_fs_lutime(bridge, pool, call->new_path, unchanged, unchanged),
        call->file ? evo_fs_futime(bridge, pool, call->file, unchanged, unchanged) : NULL};
    REQUIRE(evo_finally(evo_all_settled(bridge, futures, call->file ? 3 : 2), NULL, NULL) == 0);
}

static void create_directory(struct call *call)
{
    snprintf(call->directory, PATH_SIZE, "%d", call->loop_index);
    snprintf(call->path, PATH_SIZE, "%d/file", call->loop_index);
    snprintf(call->new_path, PATH_SIZE, "%d/new-XXXXXX", call->loop_index);
    REQUIRE(mkdir(call->directory, 0700) == 0);
    call->release = release_files;
    call->start_predecessors = start_predecessors;
}

static void create_file(struct call *call)
{
    create_directory(call);
    int fd = open(call->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0 && write(fd, INITIAL_TEXT, INITIAL_LENGTH) == INITIAL_LENGTH && close(fd) == 0);
}

static void adopt_path(struct call *call, const char *path, int flags)
{
    call->fd = open(path, flags | O_CLOEXEC);
    REQUIRE(call->fd >= 0 && (call->file = evo_file_adopt(call->fd)) != NULL);
}

static void open_file(struct call *call)
{
    create_file(call);
    adopt_path(call, call->path, O_RDWR | O_APPEND);
}

static void open_directory(struct call *call)
{
    create_file(call);
    adopt_path(call, call->directory, O_RDONLY | O_DIRECTORY);
}

static void create_subdirectory(struct call *call)
{
    create_directory(call);
    REQUIRE(mkdir(call->path, 0700) == 0);
}

static void create_symlink(struct call *call)
{
    create_directory(call);
    REQUIRE(symlink("target", call->path) == 0);
}

static void open_file_and_input(struct call *call)
{
    open_file(call);
    call->buffer = evbuffer_new();
    REQUIRE(call->buffer && evbuffer_add(call->buffer, NEW_TEXT, NEW_LENGTH) == 0);
}

static void open_file_and_output(struct call *call)
{
    open_file(call);
    REQUIRE((call->connection = bufferevent_socket_new(call->base, -1, 0)) != NULL);
    bufferevent_disable(call->connection, EV_WRITE);
    call->buffer = bufferevent_get_output(call->connection);
}

static struct stat get_attributes(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 ? info : (struct stat){0};
}

static bool has_contents(const char *path, const char *expected_text)
{
    char text[32] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    REQUIRE(read(fd, text, sizeof text - 1) >= 0 && close(fd) == 0);
    return strcmp(text, expected_text) == 0;
}

static int count_changes_to(const struct call *call, const char *changed_text)
{
    if (has_contents(call->path, INITIAL_TEXT))
        return 0;
    return has_contents(call->path, changed_text) ? 1 : -1;
}

static int count_appends(struct call *call)
{
    return count_changes_to(call, INITIAL_TEXT NEW_TEXT);
}

static int count_truncations(struct call *call)
{
    return count_changes_to(call, "");
}

/* Counts the entries of the directory other than `call->path`. */
static int count_new_entries(struct call *call)
{
    char pattern[2 * PATH_SIZE];
    snprintf(pattern, sizeof pattern, "%s/*", call->directory);
    glob_t paths = {0};
    glob(pattern, GLOB_PERIOD, NULL, &paths);
    int entry_count = 0;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        const char *name = strrchr(paths.gl_pathv[i], '/') + 1;
        entry_count +=
            strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, "file") != 0;
    }
    globfree(&paths);
    return entry_count;
}

static int count_replacements(struct call *call)
{
    EXPECT_EQ(count_new_entries(call), 0);
    return count_changes_to(call, NEW_TEXT);
}

static int count_copies(struct call *call)
{
    int entry_count = count_new_entries(call);
    return entry_count == 0 || has_contents(call->new_path, INITIAL_TEXT) ? entry_count : -1;
}

static int count_removals(struct call *call)
{
    return get_attributes(call->path).st_nlink == 0;
}

static int count_renames(struct call *call)
{
    return count_removals(call) == count_copies(call) ? count_removals(call) : -1;
}

static int count_mode_changes(struct call *call)
{
    return (get_attributes(call->path).st_mode & 0777) == NEW_MODE;
}

static int count_time_changes(struct call *call)
{
    return get_attributes(call->path).st_mtime == NEW_SECONDS;
}

/* An unprivileged process cannot change the owner, but every chown() clears the set-user-ID bit. */
static void open_set_user_id_file(struct call *call)
{
    open_file(call);
    REQUIRE(fchmod(call->fd, S_ISUID | 0700) == 0);
}

static int count_owner_changes(struct call *call)
{
    return !(get_attributes(call->path).st_mode & S_ISUID);
}

/* The mocks of fsync() and fdatasync() count the calls, and keep the disk out of the run time. */
int __wrap_fsync(int fd)
{
    for (int i = 0; find_call(i); i++)
        if (find_call(i) == evo_get_chain_context() || (!find_call(1) && find_call(i)->fd == fd))
            find_call(i)->effect_count++;
    return 0;
}

int __wrap_fdatasync(int fd)
{
    return __wrap_fsync(fd);
}

static bool is_initial_file(const void *file, struct call *call)
{
    return evo_file_opened_info(file)->inode == get_attributes(call->path).st_ino;
}

static bool is_file_info(const void *info, struct call *call)
{
    return ((const evo_file_info *)info)->inode == get_attributes(call->path).st_ino;
}

static bool is_initial_text(const void *bytes, struct call *call)
{
    (void)call;
    return strcmp(((const evo_bytes *)bytes)->data, INITIAL_TEXT) == 0;
}

#define READ_ONLY(prepare_function, value_predicate)                                               \
    .prepare = (prepare_function), .is_expected_value = (value_predicate), .traits = HAS_NO_EFFECT
#define ORDERED_READ(prepare_function, value_predicate)                                            \
    .prepare = (prepare_function), .is_expected_value = (value_predicate),                         \
    .traits = HAS_NO_EFFECT | IS_ORDERED
#define MODIFIES(prepare_function, count_function)                                                 \
    .prepare = (prepare_function), .count_effects = (count_function),                              \
    .traits = SURVIVES_BRIDGE_FREE | IS_ORDERED

ROW(evo_fs_open, (bridge, pool, call->path, O_RDONLY, 0),
    ORDERED_READ(create_file, is_initial_file));
/* evo_bridge_free() cancels this call, because no stage could write the new contents. */
ROW(evo_fs_open, (bridge, pool, call->path, O_WRONLY | O_TRUNC, 0), .variant = "truncate",
    .prepare = create_file, .count_effects = count_truncations,
    .is_expected_value = is_initial_file, .traits = IS_ORDERED);
ROW(evo_fs_openat, (bridge, pool, call->file, "file", O_RDONLY, 0),
    READ_ONLY(open_directory, is_initial_file));
ROW(evo_fs_open_beneath, (bridge, pool, call->file, "file"),
    READ_ONLY(open_directory, is_initial_file));
ROW(evo_fs_read, (bridge, pool, call->file, 100, 0), ORDERED_READ(open_file, is_initial_text));
ROW(evo_fs_read_file, (bridge, pool, call->path, 100), ORDERED_READ(create_file, is_initial_text));
ROW(evo_fs_fstat, (bridge, pool, call->file), ORDERED_READ(open_file, is_file_info));
ROW(evo_fs_stat, (bridge, pool, call->path), ORDERED_READ(create_file, is_file_info));
ROW(evo_fs_lstat, (bridge, pool, call->path), ORDERED_READ(create_symlink, is_file_info));
ROW(evo_fs_access, (bridge, pool, call->path, R_OK), READ_ONLY(create_file, NULL));

ROW(evo_fs_write, (bridge, pool, call->file, NEW_TEXT, NEW_LENGTH, EVO_FS_POSITION),
    MODIFIES(open_file, count_appends));
ROW(evo_fs_write_buffer, (bridge, pool, call->file, call->buffer, EVO_FS_POSITION),
    MODIFIES(open_file_and_input, count_appends));
ROW(evo_fs_fsync, (bridge, pool, call->file), MODIFIES(open_file, NULL));
ROW(evo_fs_fdatasync, (bridge, pool, call->file), MODIFIES(open_file, NULL));
ROW(evo_fs_ftruncate, (bridge, pool, call->file, 0), MODIFIES(open_file, count_truncations));
ROW(evo_fs_truncate, (bridge, pool, call->path, 0), MODIFIES(create_file, count_truncations));
ROW(evo_fs_write_file, (bridge, pool, call->path, NEW_TEXT, NEW_LENGTH, 0600),
    MODIFIES(create_file, count_replacements));
ROW(evo_fs_replace, (bridge, pool, call->path, NEW_TEXT, NEW_LENGTH, 0600),
    MODIFIES(create_file, count_replacements));
ROW(evo_fs_replace_buffer, (bridge, pool, call->path, call->buffer, 0600),
    MODIFIES(open_file_and_input, count_replacements));
ROW(evo_fs_rename, (bridge, pool, call->path, call->new_path),
    MODIFIES(create_file, count_renames));
ROW(evo_fs_link, (bridge, pool, call->path, call->new_path), MODIFIES(create_file, count_copies));
ROW(evo_fs_copy, (bridge, pool, call->path, call->new_path, EVO_FS_COPY_EXCLUSIVE),
    MODIFIES(create_file, count_copies));
ROW(evo_fs_symlink, (bridge, pool, "file", call->new_path), MODIFIES(create_file, count_copies));
ROW(evo_fs_unlink, (bridge, pool, call->path), MODIFIES(create_file, count_removals));
ROW(evo_fs_mkdir, (bridge, pool, call->new_path, 0700),
    MODIFIES(create_directory, count_new_entries));
ROW(evo_fs_rmdir, (bridge, pool, call->path), MODIFIES(create_subdirectory, count_removals));
ROW(evo_fs_chmod, (bridge, pool, call->path, NEW_MODE), MODIFIES(create_file, count_mode_changes));
ROW(evo_fs_fchmod, (bridge, pool, call->file, NEW_MODE), MODIFIES(open_file, count_mode_changes));
ROW(evo_fs_chown, (bridge, pool, call->path, geteuid(), UINT32_MAX),
    MODIFIES(open_set_user_id_file, count_owner_changes));
ROW(evo_fs_fchown, (bridge, pool, call->file, geteuid(), UINT32_MAX),
    MODIFIES(open_set_user_id_file, count_owner_changes));
ROW(evo_fs_lchown, (bridge, pool, call->path, geteuid(), UINT32_MAX),
    MODIFIES(open_set_user_id_file, count_owner_changes));
ROW(evo_fs_utime, (bridge, pool, call->path, NEW_TIME, NEW_TIME),
    MODIFIES(create_file, count_time_changes));
ROW(evo_fs_futime, (bridge, pool, call->file, NEW_TIME, NEW_TIME),
    MODIFIES(open_file, count_time_changes));
ROW(evo_fs_lutime, (bridge, pool, call->path, NEW_TIME, NEW_TIME),
    MODIFIES(create_symlink, count_time_changes));

static int count_remaining_bytes(evo_task *task, void *length)
{
    *(size_t *)length = ((const evo_bytes *)evo_task_value(task))->length;
    return 0;
}

/* Reads the rest of the file through the library, which keeps the bytes of a cancelled read. */
static int count_position_reads(struct call *call)
{
    size_t length = SIZE_MAX;
    evo_bridge *bridge = evo_bridge_new(call->base);
    evo_future *future = evo_fs_read(bridge, NULL, call->file, 100, EVO_FS_POSITION);
    REQUIRE(evo_finally(evo_then_loop(future, count_remaining_bytes, &length), NULL, NULL) == 0);
    event_base_dispatch(call->base);
    evo_bridge_free(bridge);
    if (length == INITIAL_LENGTH)
        return 0;
    return length == 0 ? 1 : -1;
}

ROW(evo_fs_read, (bridge, pool, call->file, 100, EVO_FS_POSITION), .variant = "position",
    .prepare = open_file, .is_expected_value = is_initial_text,
    .count_effects = count_position_reads, .traits = HAS_LATE_EFFECT | IS_ORDERED);

static evo_file *take_file(struct call *call)
{
    evo_file *file = call->file;
    call->file = NULL;
    return file;
}

#define CLOSES_WITHOUT_POOL "the status is that of close(), even if the pool does not run it"

/* The check for leaked descriptors shows that the file is closed in every cell. */
ROW(evo_fs_close, (bridge, pool, take_file(call)), .prepare = open_file, .traits = HAS_NO_EFFECT,
    .exceptions = {EXPECT_IN("*/full", 0, 0, CLOSES_WITHOUT_POOL),
                   EXPECT_IN("*/shed", 0, 0, CLOSES_WITHOUT_POOL),
                   EXPECT_IN("*/queue_deadline", 0, 0, CLOSES_WITHOUT_POOL),
                   EXPECT_IN("*/after_drain", 0, 0, CLOSES_WITHOUT_POOL),
                   EXPECT_IN("*/shutdown_now", 0, 0, CLOSES_WITHOUT_POOL)});

static bool is_symlink_target(const void *text, struct call *call)
{
    (void)call;
    return strcmp(text, "target") == 0;
}

static bool is_absolute_path(const void *path, struct call *call)
{
    return *(const char *)path == '/' && strstr(path, call->path);
}

static bool is_volume_info(const void *info, struct call *call)
{
    (void)call;
    return ((const evo_volume_info *)info)->block_size > 0;
}

static bool is_directory_listing(const void *value, struct call *call)
{
    (void)call;
    const evo_listing *listing = value;
    return listing->count == 1 && strcmp(listing->entries[0].name, "file") == 0;
}

static int visit_listing(evo_task *task, void *arg)
{
    struct call *call = arg;
    EXPECT(is_directory_listing(evo_task_value(task), call));
    call->effect_count++;
    return 0;
}

ROW(evo_fs_readlink, (bridge, pool, call->path), READ_ONLY(create_symlink, is_symlink_target));
ROW(evo_fs_realpath, (bridge, pool, call->path), READ_ONLY(create_file, is_absolute_path));
ROW(evo_fs_statfs, (bridge, pool, call->directory), READ_ONLY(create_directory, is_volume_info));
ROW(evo_fs_list, (bridge, pool, call->directory), READ_ONLY(create_file, is_directory_listing));
ROW(evo_fs_scan, (bridge, pool, call->directory, visit_listing, call), .prepare = create_file,
    .traits = HAS_LATER_STAGE | HAS_LATE_EFFECT);

static bool is_existing_directory(const void *path, struct call *call)
{
    (void)call;
    return S_ISDIR(get_attributes(path).st_mode);
}

static bool is_temporary_file(const void *file, struct call *call)
{
    (void)call;
    return S_ISREG(get_attributes(evo_file_temporary_path(file)).st_mode);
}

/* A second task removes an entry that no stage received. */
ROW(evo_fs_mkdtemp, (bridge, pool, call->new_path), .prepare = create_directory,
    .is_expected_value = is_existing_directory, .count_effects = count_new_entries,
    .traits = HAS_LATE_EFFECT | HAS_SEVERAL_TASKS);
ROW(evo_fs_mkstemp, (bridge, pool, call->new_path), .prepare = create_directory,
    .is_expected_value = is_temporary_file, .count_effects = count_new_entries,
    .traits = HAS_LATE_EFFECT | HAS_SEVERAL_TASKS);

/* An interrupted stream must have delivered a prefix of the file. */
static int count_complete_streams(struct call *call)
{
    char text[32] = "";
    struct evbuffer_iovec chunks[4];
    int chunk_count = evbuffer_peek(call->buffer, -1, NULL, chunks, COUNT_OF(chunks));
    REQUIRE(chunk_count <= COUNT_OF(chunks) && evbuffer_get_length(call->buffer) < sizeof text);
    for (int i = 0; i < chunk_count; i++)
        strncat(text, chunks[i].iov_base, chunks[i].iov_len);
    if (strncmp(text, INITIAL_TEXT, strlen(text)) != 0)
        return -1;
    return strlen(text) == INITIAL_LENGTH;
}

static const evo_stream_config two_chunks = {.chunk_size = INITIAL_LENGTH / 2};

#define STREAMS                                                                                    \
    .prepare = open_file_and_output, .count_effects = count_complete_streams,                      \
    .traits = HAS_SEVERAL_TASKS | WAITS_AGAIN | WAITS_FOR_CAPACITY | HAS_LATE_EFFECT | IS_ORDERED

ROW(evo_fs_stream, (bridge, pool, call->file, 0, INITIAL_LENGTH, call->buffer, &two_chunks),
    STREAMS);
ROW(evo_fs_stream_to, (bridge, pool, call->file, 0, INITIAL_LENGTH, call->connection, &two_chunks),
    STREAMS);

static bool has_exit_code_zero(const void *result, struct call *call)
{
    (void)call;
    return ((const evo_process_result *)result)->exit_code == 0;
}

ROW(evo_process_run,
    (bridge, pool, (const char *[]){"/bin/sh", "-c", "printf new. >>$0", call->path, NULL}, NULL),
    .prepare = create_file, .is_expected_value = has_exit_code_zero,
    .count_effects = count_appends);
