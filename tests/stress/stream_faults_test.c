/* Fault injection for streams and control flow. */
#include "stress/fault_run.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>

enum { CHUNK_SIZE = 8, CHUNK_COUNT = 4 };

struct transfer {
    struct fault_run *fault_run;
    size_t byte_count;
};

static void release_transfer(void *transfer)
{
    record_completion(0, ((struct transfer *)transfer)->fault_run);
}

static int produce_chunk(evo_task *task, struct evbuffer *chunk, void *arg)
{
    struct transfer *transfer = arg;
    (void)task;
    if (evbuffer_add(chunk, "12345678", CHUNK_SIZE))
        return -ENOMEM;
    transfer->byte_count += CHUNK_SIZE;
    return transfer->byte_count < (size_t)CHUNK_SIZE * CHUNK_COUNT ? EVO_STREAM_MORE : 0;
}

static int consume_chunk(evo_task *task, struct evbuffer *chunk, void *arg)
{
    struct transfer *transfer = arg;
    size_t length = evbuffer_get_length(chunk);
    (void)task;
    transfer->byte_count += length;
    evbuffer_drain(chunk, length);
    REQUIRE(length > 0 || transfer->byte_count == (size_t)CHUNK_SIZE * CHUNK_COUNT);
    return length > 0 ? EVO_STREAM_MORE : 0;
}

/* evo_all() cancels one stream if the other fails. */
SCENARIO(a_producer_and_a_consumer_release_their_states)
{
    static struct transfer transfers[2];
    static const evo_stream_config config = {.chunk_size = CHUNK_SIZE};
    struct bufferevent *ends[2];
    faults_exempt_thread(true);
    REQUIRE(bufferevent_pair_new(fault_run->base, 0, ends) == 0);
    faults_exempt_thread(false);
    transfers[0] = transfers[1] = (struct transfer){.fault_run = fault_run};
    fault_run->pending_count += 2;
    evo_future *futures[2];
    futures[0] = evo_produce(fault_run->bridge, fault_run->pool, ends[0], produce_chunk,
                             &transfers[0], release_transfer, &config);
    futures[1] =
        evo_consume(fault_run->bridge, fault_run->pool, ends[1], (uint64_t)CHUNK_SIZE * CHUNK_COUNT,
                    consume_chunk, &transfers[1], release_transfer, &config);
    track_future(fault_run, evo_all(fault_run->bridge, futures, 2));
    dispatch_loop(fault_run);
    AWAIT(fault_run->pending_count == 0);
    bufferevent_free(ends[0]);
    bufferevent_free(ends[1]);
}

static evo_future *start_shielded_task(evo_bridge *bridge, void *arg)
{
    struct fault_run *fault_run = arg;
    return evo_shield(evo_submit(bridge, fault_run->pool, do_nothing, fault_run));
}

static bool is_second_iteration(int status, void *value, void *arg)
{
    static bool has_repeated;
    (void)value, (void)arg;
    has_repeated = !has_repeated && status == 0;
    return !has_repeated;
}

static int preserve_error(evo_task *task, void *arg)
{
    (void)arg;
    return evo_task_error(task);
}

SCENARIO(a_loop_of_shielded_tasks_completes_and_its_scope_is_joined)
{
    evo_scope *scope = evo_scope_new(fault_run->bridge);
    if (!check_created(fault_run, scope))
        return;
    evo_future *future =
        evo_repeat_until(fault_run->bridge, start_shielded_task, is_second_iteration, fault_run);
    track_future(fault_run, evo_in_scope(evo_always_loop(future, preserve_error, NULL), scope));
    track_future(fault_run, evo_scope_join(scope));
    dispatch_loop(fault_run);
    REQUIRE(evo_scope_close(scope, NULL, NULL) == 0);
}
