/* An allocator returns the pages of large blocks to the kernel, and faulting them in again takes
 * several times as long as reading into them. The process therefore caches recently freed
 * blocks. */
#include "fs/bytes.h"

#include "os/poison.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>

enum { MAX_CACHED_BLOCKS = 64, MAX_CACHED_BYTES = 16 << 20 };

struct block {
    evo_bytes bytes;
    size_t size; /* The size of `storage`, in bytes. */
    _Alignas(max_align_t) char storage[];
};

/* A try-lock: a thread that finds it set bypasses the cache, so neither a loop thread nor a forked
 * child ever blocks on it. */
static atomic_flag cache_lock = ATOMIC_FLAG_INIT;
static struct block *cached_blocks[MAX_CACHED_BLOCKS]; /* Oldest first. */
static size_t cached_block_count, cached_byte_count;

static bool is_suitable_size(const struct block *block, size_t size)
{
    enum { ALLOWED_UNUSED_BYTES = 4096 };
    return block->size >= size && block->size - size <= ALLOWED_UNUSED_BYTES + size / 4;
}

/* `size` stays accessible, because the cache reads it. */
static void set_poisoned(struct block *block, bool is_poisoned)
{
    evo_set_memory_poisoned(&block->bytes, sizeof block->bytes, is_poisoned);
    evo_set_memory_poisoned(block->storage, block->size, is_poisoned);
}

static struct block *remove_cached_block(size_t index)
{
    struct block *block = cached_blocks[index];
    set_poisoned(block, false);
    cached_byte_count -= block->size;
    for (cached_block_count--; index < cached_block_count; index++)
        cached_blocks[index] = cached_blocks[index + 1];
    return block;
}

static bool try_lock_cache(size_t size)
{
    return size >= EVO_BYTES_MIN_CACHED_SIZE && size <= MAX_CACHED_BYTES &&
           !atomic_flag_test_and_set(&cache_lock);
}

static struct block *take_cached_block(size_t size)
{
    struct block *block = NULL;
    if (!try_lock_cache(size))
        return NULL;
    for (size_t i = cached_block_count; i > 0 && !block; i--)
        if (is_suitable_size(cached_blocks[i - 1], size))
            block = remove_cached_block(i - 1);
    atomic_flag_clear(&cache_lock);
    return block;
}

void evo_bytes_free(void *bytes)
{
    struct block *block = bytes;
    if (!block || !try_lock_cache(block->size)) {
        free(block);
        return;
    }
    while (cached_block_count == MAX_CACHED_BLOCKS ||
           cached_byte_count + block->size > MAX_CACHED_BYTES)
        free(remove_cached_block(0));
    set_poisoned(block, true);
    cached_blocks[cached_block_count++] = block;
    cached_byte_count += block->size;
    atomic_flag_clear(&cache_lock);
}

evo_bytes *evo_bytes_new(size_t capacity, bool is_aligned)
{
    size_t size = capacity + 1 + (is_aligned ? EVO_DIRECT_ALIGNMENT : 0);
    struct block *block = take_cached_block(size);
    if (!block && (block = malloc(sizeof *block + size)))
        block->size = size;
    if (!block)
        return NULL;
    block->bytes =
        (evo_bytes){.data = is_aligned ? evo_align_direct(block->storage) : block->storage};
    return &block->bytes;
}

size_t evo_bytes_get_block_size(size_t capacity)
{
    return sizeof(struct block) + capacity + 1;
}

evo_bytes *evo_bytes_init(void *memory, size_t capacity)
{
    struct block *block = memory;
    block->size = capacity + 1;
    block->bytes = (evo_bytes){.data = block->storage};
    return &block->bytes;
}

int evo_bytes_resize(evo_bytes **bytes, size_t capacity)
{
    struct block *resized_block = realloc(*bytes, sizeof *resized_block + capacity + 1);
    if (!resized_block)
        return -ENOMEM;
    resized_block->size = capacity + 1;
    resized_block->bytes.data = resized_block->storage;
    *bytes = &resized_block->bytes;
    return 0;
}

evo_bytes *evo_bytes_trim(evo_bytes *bytes, size_t length)
{
    const struct block *block = (struct block *)bytes;
    if (!is_suitable_size(block, length + 1) && bytes->data == block->storage)
        (void)evo_bytes_resize(&bytes, length); /* On failure, the block keeps its size. */
    bytes->length = length;
    bytes->data[length] = '\0';
    return bytes;
}
