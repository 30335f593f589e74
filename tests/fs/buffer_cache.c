/* The cache of freed read buffers. */
#include "fs/bytes.h"
#include "fs/directory.h"

enum { BLOCK_BYTES = 50000, MIB = 1 << 20 };

/* NULL unless the program has AddressSanitizer. */
__attribute__((weak)) int __asan_address_is_poisoned(const volatile void *address);

/* Removes the cached blocks that are suitable for `size`, and returns their number. */
static int drain_cache(size_t size)
{
    int block_count = 0;
    INJECT_FAULT(.call_mask = CALL_ALLOCATE, .error = ENOMEM);
    for (evo_bytes *bytes; (bytes = evo_bytes_new(size, false)); block_count++)
        free(bytes);
    clear_fault();
    return block_count;
}

static void allocate_and_free_blocks(int block_count, size_t size)
{
    evo_bytes *blocks[100];
    for (int i = 0; i < block_count; i++)
        REQUIRE((blocks[i] = evo_bytes_new(size, false)) != NULL);
    for (int i = 0; i < block_count; i++)
        evo_bytes_free(blocks[i]);
}

FS_TEST(a_result_that_no_stage_takes_is_cached)
{
    evo_file *file = create_random_file(BLOCK_BYTES);
    for (size_t size = BLOCK_BYTES / 2; size <= BLOCK_BYTES * 2; size *= 2)
        drain_cache(size);
    CHECK_EQ(await_status(evo_fs_read_file(fixture.bridge, fixture.pool, "file", BLOCK_BYTES)), 0);
    CHECK_EQ(await_status(read_at(file, BLOCK_BYTES, 0)), 0);
    CHECK_EQ(drain_cache(BLOCK_BYTES / 2) + drain_cache(BLOCK_BYTES * 2), 0);
    CHECK_EQ(drain_cache(BLOCK_BYTES), 1);
}

FS_TEST(cache_is_bounded_in_block_count_and_bytes)
{
    allocate_and_free_blocks(100, BLOCK_BYTES);
    CHECK_EQ(drain_cache(BLOCK_BYTES), 64);
    allocate_and_free_blocks(8, 3 * MIB);
    CHECK_EQ(drain_cache(3 * MIB), 5);
    allocate_and_free_blocks(1, 17 * MIB);
    CHECK_EQ(drain_cache(17 * MIB), 0);
}

ONLY_IF(__asan_address_is_poisoned, address_sanitizer_detects_use_of_a_cached_block)
FS_TEST(address_sanitizer_detects_use_of_a_cached_block)
{
    evo_bytes *bytes = evo_bytes_new(BLOCK_BYTES, false);
    const char *last_byte = bytes->data + BLOCK_BYTES - 1;
    evo_bytes_free(bytes);
    CHECK(__asan_address_is_poisoned(bytes) && __asan_address_is_poisoned(last_byte));
    CHECK(evo_bytes_new(BLOCK_BYTES, false) == bytes);
    CHECK(!__asan_address_is_poisoned(bytes) && !__asan_address_is_poisoned(last_byte));
    free(bytes);
}

static int check_read_value(evo_task *task, void *arg)
{
    const evo_bytes *expected = arg;
    evo_bytes *bytes = evo_task_value(task);
    CHECK(bytes->length == expected->length && bytes->data[bytes->length] == '\0' &&
          memcmp(bytes->data, expected->data, bytes->length) == 0);
    /* A stage may modify its value or take ownership of it. */
    *bytes = (evo_bytes){0};
    if (expected->length % 3 == 0)
        free(evo_task_take_value(task));
    return 0;
}

FS_TEST(reads_of_random_sizes_return_no_stale_data)
{
    evo_file *file = create_random_file(RANDOM_DATA_SIZE);
    uint64_t rng_state = harness_get_seed();
    for (int round = 0; round < 30; round++) {
        evo_bytes expected[16];
        for (int i = 0; i < COUNT_OF(expected); i++) {
            int length = get_random_below(&rng_state, 4 * BLOCK_BYTES);
            int bytes_to_eof = get_random_below(&rng_state, 8 * BLOCK_BYTES);
            expected[i] = (evo_bytes){random_data + RANDOM_DATA_SIZE - bytes_to_eof,
                                      length < bytes_to_eof ? length : bytes_to_eof};
            evo_future *read = read_at(file, length, RANDOM_DATA_SIZE - bytes_to_eof);
            CHECK_EQ(evo_finally(evo_then_loop(read, check_read_value, &expected[i]), NULL, NULL),
                     0);
        }
        run_loop();
    }
}
