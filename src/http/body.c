#include "http/body.h"

#include <errno.h>
#include <event2/buffer.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    /* Up to this size, copying or freeing on the loop costs less than submitting a task. */
    MAX_LOOP_COPY_SIZE = 64 * 1024,
    JOIN_STEP_SIZE = 4 * 1024 * 1024
};

struct evo_http_body {
    evo_http_request request;
    /* One for the exchange, and one if an evbuffer refers to `joined`. */
    atomic_int reference_count;
    atomic_bool is_taken;
    pthread_mutex_t lock; /* Guards `segments` and `joined` until the body is joined or taken. */
    /* Not attached to a bufferevent or a callback, so any one thread at a time may use it. */
    struct evbuffer *segments;
    /* The contiguous body. Its pages use no physical memory until they are written. */
    char joined[];
};

static void destroy_body(void *arg)
{
    struct evo_http_body *body = arg;
    if (body->segments)
        evbuffer_free(body->segments);
    pthread_mutex_destroy(&body->lock);
    free(body);
}

static void unref_body(struct evo_http_body *body)
{
    if (atomic_fetch_sub(&body->reference_count, 1) > 1)
        return;
    if (body->request.body_length > MAX_LOOP_COPY_SIZE)
        evo_dispose(destroy_body, body);
    else
        destroy_body(body);
}

struct evo_http_body *evo_http_body_new(const evo_http_request *head, struct evbuffer *source)
{
    size_t length = evbuffer_get_length(source);
    struct evo_http_body *body = malloc(sizeof *body + length + 1);
    if (!body)
        return NULL;
    body->request = *head;
    body->request.body = body->joined;
    body->request.body_length = length;
    body->joined[length] = '\0';
    atomic_init(&body->reference_count, 1);
    atomic_init(&body->is_taken, false);
    pthread_mutex_init(&body->lock, NULL);
    body->segments = NULL;
    if (length <= MAX_LOOP_COPY_SIZE) {
        evbuffer_remove(source, body->joined, length);
        return body;
    }
    body->segments = evbuffer_new();
    if (body->segments && evbuffer_add_buffer(body->segments, source) == 0)
        return body;
    destroy_body(body);
    return NULL;
}

/* Frees `segments` in steps, so that the allocator can reuse that memory while `joined` is
 * filled. */
static void join_segments(struct evo_http_body *body)
{
    char *destination = body->joined;
    while (evbuffer_remove(body->segments, destination, JOIN_STEP_SIZE) == JOIN_STEP_SIZE)
        destination += JOIN_STEP_SIZE;
}

const evo_http_request *evo_http_body_join(struct evo_http_body *body)
{
    pthread_mutex_lock(&body->lock);
    bool is_taken = body->is_taken;
    if (!is_taken && body->segments)
        join_segments(body);
    pthread_mutex_unlock(&body->lock);
    return is_taken ? NULL : &body->request;
}

static void on_joined_released(const void *data, size_t length, void *body)
{
    (void)data;
    (void)length;
    unref_body(body);
}

struct evbuffer *evo_http_body_take(struct evo_http_body *body)
{
    if (body->is_taken)
        return body->segments;
    if (pthread_mutex_trylock(&body->lock) != 0) {
        errno = EBUSY;
        return NULL;
    }
    if (!body->segments)
        body->segments = evbuffer_new();
    body->is_taken = body->segments && evbuffer_get_length(body->segments) > 0;
    if (body->segments && !body->is_taken &&
        evbuffer_add_reference(body->segments, body->joined, body->request.body_length,
                               on_joined_released, body) == 0) {
        body->reference_count++;
        body->is_taken = true;
    }
    pthread_mutex_unlock(&body->lock);
    errno = ENOMEM;
    return body->is_taken ? body->segments : NULL;
}

void evo_http_body_free(struct evo_http_body *body)
{
    if (!body)
        return;
    /* `segments` may itself contain the reference to `joined`; draining it releases that
     * reference. */
    if (body->reference_count > 1)
        evbuffer_drain(body->segments, SIZE_MAX);
    unref_body(body);
}
