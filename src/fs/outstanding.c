#include "fs/outstanding.h"

#include "fs/bytes.h"
#include "future/promise.h"

#include <event2/buffer.h>
#include <evoffload/stream.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MAX_OUTSTANDING_BYTES = 4 << 20 };

struct evo_outstanding {
    atomic_size_t ref_count; /* One for the stream, and one for each chunk. */
    atomic_size_t byte_count;
    _Atomic(evo_promise *) promise;
};

struct tracked_chunk {
    struct evo_outstanding *outstanding;
    evo_bytes *bytes;
};

struct evo_outstanding *evo_outstanding_new(void)
{
    struct evo_outstanding *outstanding = malloc(sizeof *outstanding);
    if (outstanding)
        *outstanding = (struct evo_outstanding){.ref_count = 1};
    return outstanding;
}

void evo_outstanding_unref(struct evo_outstanding *outstanding)
{
    if (!outstanding || atomic_fetch_sub(&outstanding->ref_count, 1) > 1)
        return;
    evo_promise_free(atomic_load(&outstanding->promise));
    free(outstanding);
}

bool evo_outstanding_exceeds_limit(struct evo_outstanding *outstanding)
{
    return atomic_load(&outstanding->byte_count) > MAX_OUTSTANDING_BYTES;
}

static void resume_if_within_limit(struct evo_outstanding *outstanding)
{
    if (evo_outstanding_exceeds_limit(outstanding))
        return;
    evo_promise *promise = atomic_exchange(&outstanding->promise, NULL);
    if (promise)
        evo_promise_complete(promise, EVO_STREAM_MORE, NULL, NULL);
}

static void free_untracked_chunk(const void *data, size_t length, void *bytes)
{
    (void)data, (void)length;
    evo_bytes_free(bytes);
}

static void free_tracked_chunk(const void *data, size_t length, void *arg)
{
    struct tracked_chunk *chunk = arg;
    (void)data, (void)length;
    atomic_fetch_sub(&chunk->outstanding->byte_count, chunk->bytes->length);
    resume_if_within_limit(chunk->outstanding);
    evo_outstanding_unref(chunk->outstanding);
    evo_bytes_free(chunk->bytes);
    free(chunk);
}

int evo_outstanding_add_chunk(struct evo_outstanding *outstanding, struct evbuffer *buffer,
                              evo_bytes *bytes)
{
    evbuffer_ref_cleanup_cb cleanup = free_untracked_chunk;
    void *cleanup_arg = bytes;
    struct tracked_chunk *chunk = outstanding ? malloc(sizeof *chunk) : NULL;
    if (chunk) {
        *chunk = (struct tracked_chunk){outstanding, bytes};
        atomic_fetch_add(&outstanding->ref_count, 1);
        atomic_fetch_add(&outstanding->byte_count, bytes->length);
        cleanup = free_tracked_chunk;
        cleanup_arg = chunk;
    }
    if ((chunk || !outstanding) &&
        evbuffer_add_reference(buffer, bytes->data, bytes->length, cleanup, cleanup_arg) == 0)
        return 0;
    cleanup(NULL, 0, cleanup_arg);
    return -ENOMEM;
}

evo_future *evo_outstanding_wait(evo_bridge *bridge, struct evo_outstanding *outstanding)
{
    evo_promise *promise;
    evo_future *future = evo_promise_new(bridge, &promise, NULL, NULL);
    if (!future)
        return NULL;
    evo_promise_set_description(promise, "a stream's chunks to be freed");
    atomic_store(&outstanding->promise, promise);
    /* Another thread may have freed the chunks before `promise` was stored. */
    resume_if_within_limit(outstanding);
    return future;
}
