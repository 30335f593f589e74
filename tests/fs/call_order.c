/* Random calls from several loops, through several kinds of pool, against a sequential model. */
#include "fs/directory.h"

enum { LOOP_COUNT = 3, CALLS_PER_LOOP = 400, PATH_COUNT = 3, POOL_COUNT = 5, MAX_LENGTH = 16 };

static const char *const paths[PATH_COUNT] = {"a", "b", "c"};

struct model_file {
    bool exists;
    size_t size, position;
    char bytes[MAX_LENGTH * (LOOP_COUNT * CALLS_PER_LOOP + 4)];
};

/* A loop updates the model and starts the call under `lock`, which defines the call order. */
static struct {
    pthread_mutex_t lock;
    evo_file *file;
    evo_pool *pools[POOL_COUNT];
    struct model_file open_file, path_files[PATH_COUNT];
} model = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct expectation {
    bool is_complete;
    int status;
    enum { EXPECTS_NO_VALUE, EXPECTS_BYTES, EXPECTS_SIZE } kind;
    size_t length;
    char bytes[MAX_LENGTH];
};

static void expect_bytes(struct expectation *expected, const char *bytes, size_t length)
{
    expected->kind = EXPECTS_BYTES;
    expected->length = length;
    memcpy(expected->bytes, bytes, length);
}

static void expect_size(struct expectation *expected, size_t size)
{
    expected->kind = EXPECTS_SIZE;
    expected->length = size;
}

static evo_future *start_file_call(evo_bridge *bridge, evo_pool *pool, struct expectation *expected,
                                   uint64_t *rng_state)
{
    struct model_file *file = &model.open_file;
    size_t length = 1 + (size_t)get_random_below(rng_state, MAX_LENGTH);
    int64_t offset =
        get_random_below(rng_state, 3) ? EVO_FS_POSITION : get_random_below(rng_state, MAX_LENGTH);
    size_t start = offset == EVO_FS_POSITION ? file->position : (size_t)offset;
    int kind = get_random_below(rng_state, 16);
    if (kind == 0) {
        memset(file->bytes + length, 0, sizeof file->bytes - length);
        file->size = length;
        return evo_fs_ftruncate(bridge, pool, model.file, (int64_t)length);
    }
    if (kind == 1)
        return evo_fs_fdatasync(bridge, pool, model.file);
    if (kind == 2) {
        expect_size(expected, file->size);
        return evo_fs_fstat(bridge, pool, model.file);
    }
    if (kind < 11) {
        const char *data = random_data + get_random_below(rng_state, 1000);
        memcpy(file->bytes + start, data, length);
        file->size = start + length > file->size ? start + length : file->size;
        file->position += offset == EVO_FS_POSITION ? length : 0;
        return evo_fs_write(bridge, pool, model.file, data, length, offset);
    }
    size_t available = file->size > start ? file->size - start : 0;
    expect_bytes(expected, file->bytes + start, available < length ? available : length);
    file->position += offset == EVO_FS_POSITION ? expected->length : 0;
    return evo_fs_read(bridge, pool, model.file, length, offset);
}

static evo_future *start_path_call(evo_bridge *bridge, evo_pool *pool, struct expectation *expected,
                                   uint64_t *rng_state)
{
    int index = get_random_below(rng_state, PATH_COUNT);
    struct model_file *file = &model.path_files[index];
    int kind = get_random_below(rng_state, 6);
    if (kind < 2) {
        file->exists = true;
        file->size = kind ? (size_t)get_random_below(rng_state, MAX_LENGTH) : 0;
        memcpy(file->bytes, random_data + get_random_below(rng_state, 1000), file->size);
        return kind ? evo_fs_write_file(bridge, pool, paths[index], file->bytes, file->size, 0600)
                    : evo_fs_open(bridge, pool, paths[index], O_WRONLY | O_CREAT | O_TRUNC, 0600);
    }
    expected->status = file->exists ? 0 : -ENOENT;
    if (kind == 2) {
        expect_size(expected, file->size);
        return evo_fs_stat(bridge, pool, paths[index]);
    }
    if (kind < 5) {
        expect_bytes(expected, file->bytes, file->size);
        return evo_fs_read_file(bridge, pool, paths[index], MAX_LENGTH);
    }
    int new_index = get_random_below(rng_state, PATH_COUNT);
    if (file->exists && new_index != index) {
        model.path_files[new_index] = *file;
        file->exists = false;
    }
    return evo_fs_rename(bridge, pool, paths[index], paths[new_index]);
}

static int check_value(evo_task *task, void *arg)
{
    const struct expectation *expected = arg;
    const evo_bytes *bytes = evo_task_value(task);
    if (expected->kind == EXPECTS_SIZE)
        CHECK_EQ(((evo_file_info *)evo_task_value(task))->size, expected->length);
    if (expected->kind == EXPECTS_BYTES && CHECK_EQ(bytes->length, expected->length))
        CHECK(memcmp(bytes->data, expected->bytes, bytes->length) == 0);
    return 0;
}

static void check_status(int status, void *arg)
{
    struct expectation *expected = arg;
    CHECK_EQ(status, expected->status);
    expected->is_complete = true;
}

static void *run_random_calls(void *rng_state)
{
    struct expectation *expectations = calloc(CALLS_PER_LOOP, sizeof *expectations);
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    for (int i = 0; i < CALLS_PER_LOOP; i++) {
        evo_pool *pool = model.pools[get_random_below(rng_state, POOL_COUNT)];
        pthread_mutex_lock(&model.lock);
        evo_future *future = get_random_below(rng_state, 3)
                                 ? start_file_call(bridge, pool, &expectations[i], rng_state)
                                 : start_path_call(bridge, pool, &expectations[i], rng_state);
        pthread_mutex_unlock(&model.lock);
        future = evo_then_loop(future, check_value, &expectations[i]);
        evo_finally(future, check_status, &expectations[i]);
        if (get_random_below(rng_state, 10) == 0)
            event_base_loop(base, EVLOOP_ONCE);
    }
    event_base_dispatch(base);
    for (int i = 0; i < CALLS_PER_LOOP; i++)
        CHECK(expectations[i].is_complete);
    evo_bridge_free(bridge);
    event_base_free(base);
    free(expectations);
    return NULL;
}

FS_TEST(random_calls_from_several_loops_match_a_sequential_model)
{
    enum { CAPACITY = LOOP_COUNT * CALLS_PER_LOOP };
    model.file = create_random_file(0);
    model.pools[0] = POOL(.core_threads = 2, .queue_capacity = CAPACITY);
    model.pools[1] = POOL(.core_threads = 1, .queue_capacity = CAPACITY);
    model.pools[2] = LANE(model.pools[0], .width = 1, .backlog = CAPACITY);
    model.pools[3] = LANE(model.pools[0], .width = 2, .backlog = CAPACITY);
    model.pools[4] = LANE(model.pools[1], .width = 1, .backlog = CAPACITY);
    pthread_t threads[LOOP_COUNT];
    uint64_t rng_states[LOOP_COUNT];
    for (int i = 0; i < LOOP_COUNT; i++) {
        rng_states[i] = harness_get_seed() + (uint64_t)i;
        REQUIRE(pthread_create(&threads[i], NULL, run_random_calls, &rng_states[i]) == 0);
    }
    for (int i = 0; i < LOOP_COUNT; i++)
        pthread_join(threads[i], NULL);
    CHECK(file_has_bytes("file", model.open_file.bytes, model.open_file.size));
    for (int i = 0; i < POOL_COUNT; i++)
        CHECK_EQ(get_pool_stats(model.pools[i]).cancelled, 0);
}
