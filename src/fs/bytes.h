/* The evo_bytes values of reads. Each is a single malloc() block, so free() also releases it. */
#ifndef EVO_FS_BYTES_H
#define EVO_FS_BYTES_H

#include <evoffload/fs.h>

/* O_DIRECT needs memory aligned to the device's block size, which is at most this value. */
enum { EVO_DIRECT_ALIGNMENT = 4096 };

/* evo_bytes_free() keeps blocks of at least this size for reuse. */
enum { EVO_BYTES_MIN_CACHED_SIZE = 16 << 10 };

static inline char *evo_align_direct(char *memory)
{
    return memory + (-(uintptr_t)memory % EVO_DIRECT_ALIGNMENT);
}

/* Allocates an empty block with space for at least `capacity` bytes and a NUL. */
evo_bytes *evo_bytes_new(size_t capacity, bool is_aligned);

/* The two steps of evo_bytes_new(capacity, false), for a caller that calls malloc() itself. */
size_t evo_bytes_get_block_size(size_t capacity);
evo_bytes *evo_bytes_init(void *memory, size_t capacity);

/* Reallocates `*bytes`, which must have been created without alignment. Returns 0 or -ENOMEM. */
int evo_bytes_resize(evo_bytes **bytes, size_t capacity);

/* Sets the length of `bytes`, appends a NUL and frees excess capacity. Returns the block, which may
 * have been reallocated. */
evo_bytes *evo_bytes_trim(evo_bytes *bytes, size_t length);

/* Frees a block from evo_bytes_new(), or caches it for reuse. Does nothing if `bytes` is NULL. */
void evo_bytes_free(void *bytes);

#endif
