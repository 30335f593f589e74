/* A client loop that keeps `window_size` short tasks in flight, and waits for queue capacity after
 * EVO_EFULL. */
#include "stress/faults.h"
#include "stress/workload.h"

#include <event2/event.h>

struct stream {
    struct client *client;
    struct event_base *base;
    evo_bridge *bridge;
    int window_size, in_flight_count;
    int submitted_count, batch_size;
    /* The loop is stopped at this task, while other tasks are in flight. */
    int loopbreak_index;
    bool waits_for_capacity, freeing;
};

static _Thread_local struct stream *current_stream;

static void fill_window(struct stream *stream);

static void on_task_done(int status, void *arg)
{
    struct task_record *task_record = arg;
    struct stream *stream = current_stream;
    REQUIRE(stream && stream->client == task_record->client);
    record_task_completion(status, task_record);
    stream->in_flight_count--;
    fill_window(stream);
    if (is_one_in(&stream->client->rng_state, 256))
        delay_randomly(&stream->client->rng_state);
}

static void on_capacity_available(int status, void *arg)
{
    struct stream *stream = arg;
    REQUIRE(stream == current_stream && stream->waits_for_capacity);
    REQUIRE(status == 0 || status == EVO_ESHUTDOWN || (status == EVO_ECANCELED && stream->freeing));
    stream->waits_for_capacity = false;
    fill_window(stream);
}

static int submit_task(struct stream *stream, struct task_record *task_record, evo_pool *pool)
{
    uint64_t *rng_state = &stream->client->rng_state;
    if (!is_one_in(rng_state, 4))
        return evo_offload(stream->bridge, pool, run_recorded_task, on_task_done, task_record);
    evo_future *future = evo_submit(stream->bridge, pool, run_recorded_task, task_record);
    int status = evo_finally(future, on_task_done, task_record);
    if (status == 0 && is_one_in(rng_state, 4))
        REQUIRE(evo_cancel(future) > 0);
    return status;
}

static void fill_window(struct stream *stream)
{
    struct workload *workload = stream->client->workload;
    while (stream->in_flight_count < stream->window_size &&
           stream->submitted_count < stream->batch_size && !stream->waits_for_capacity &&
           !stream->freeing && !LOAD_RELAXED(workload->stopping)) {
        if (stream->submitted_count == stream->loopbreak_index)
            event_base_loopbreak(stream->base);
        struct task_record *task_record =
            task_record_new(stream->client, stream->submitted_count++);
        evo_pool *pool = workload->environment.targets[task_record->target];
        int status = submit_task(stream, task_record, pool);
        record_submit_status(task_record, status);
        stream->in_flight_count += status == 0;
        if (status == EVO_EFULL) {
            REQUIRE_EQ(evo_when_room(stream->bridge, pool, on_capacity_available, stream), 0);
            stream->waits_for_capacity = true;
        }
    }
}

void run_stream_batch(struct client *client)
{
    static const int window_sizes[] = {1, 4, 16, 256, 1024};
    struct stream stream = {.client = client, .base = create_base_or_abort(false)};
    stream.bridge = evo_bridge_new(stream.base);
    REQUIRE(stream.bridge);
    stream.window_size = PICK_RANDOM(&client->rng_state, window_sizes);
    stream.batch_size =
        1 + get_random_below(&client->rng_state, stream.window_size < 16 ? 256 : MAX_BATCH_SIZE);
    stream.loopbreak_index = get_random_below(&client->rng_state, 4 * stream.batch_size);
    current_stream = &stream;
    fill_window(&stream);
    REQUIRE(event_base_dispatch(stream.base) >= 0);
    REQUIRE(stream.in_flight_count == 0 || event_base_got_break(stream.base));
    stream.freeing = true;
    evo_bridge_free(stream.bridge);
    event_base_free(stream.base);
    current_stream = NULL;
    REQUIRE(stream.in_flight_count == 0 && !stream.waits_for_capacity);
    verify_task_records(client, stream.submitted_count);
}
