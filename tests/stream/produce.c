/* evo_produce(). */
#include "stream/connection.h"
#include "support/proc.h"

#include <stdlib.h>

enum { CHUNK_SIZE = 8192, REPLY_LENGTH = 100 };

struct generator {
    size_t offset, end_offset;
    uint64_t rng_state; /* If not 0, chunks have random lengths. */
    int final_status;
    struct gate *gate; /* If not NULL, each step waits here. */
    atomic_int step_count, release_count;
    pthread_t step_thread, release_thread;
    struct spy completion;
};

static int generate_chunk(evo_task *task, struct evbuffer *chunk, void *arg)
{
    struct generator *generator = arg;
    (void)task;
    CHECK(!evo_on_loop_thread() && evbuffer_get_length(chunk) == 0);
    generator->step_thread = pthread_self();
    increment_counter(&generator->step_count);
    if (generator->gate)
        gate_pass(generator->gate);
    CHECK_EQ(read_counter(&generator->release_count), 0);
    size_t length = generator->rng_state
                        ? (size_t)get_random_below(&generator->rng_state, CHUNK_SIZE + 1)
                        : CHUNK_SIZE;
    if (length > generator->end_offset - generator->offset)
        length = generator->end_offset - generator->offset;
    append_pattern(chunk, generator->offset, length);
    generator->offset += length;
    return generator->offset < generator->end_offset ? EVO_STREAM_MORE : generator->final_status;
}

static void release_generator(void *arg)
{
    struct generator *generator = arg;
    CHECK(!evo_on_loop_thread());
    generator->release_thread = pthread_self();
    increment_counter(&generator->release_count);
}

static evo_future *start_generator(evo_pool *pool, struct bufferevent *output,
                                   struct generator *generator)
{
    return evo_produce(fixture.bridge, pool, output, generate_chunk, generator, release_generator,
                       &(evo_stream_config){.chunk_size = CHUNK_SIZE});
}

static void record_generator_completion(int status, void *arg)
{
    struct generator *generator = arg;
    CHECK_EQ(read_counter(&generator->release_count), 1);
    record_spy_completion(status, &generator->completion);
}

static evo_future *seal_generator(evo_future *future, struct generator *generator)
{
    REQUIRE(evo_finally(future, record_generator_completion, generator) == 0);
    return future;
}

static int await_generator(struct generator *generator)
{
    RUN_LOOP_UNTIL(generator->completion.completion_count == 1);
    return generator->completion.status;
}

/* Returns a bufferevent whose output never drains. */
static struct bufferevent *create_stalled_output(void)
{
    struct bufferevent *output = bufferevent_socket_new(fixture.base, -1, 0);
    REQUIRE(output && bufferevent_disable(output, EV_WRITE) == 0);
    return output;
}

static int append_next_reply(evo_task *task, void *output)
{
    const struct generator *generator = evo_get_chain_context();
    (void)task;
    append_pattern(bufferevent_get_output(output), generator->end_offset, REPLY_LENGTH);
    return 0;
}

LOOP_TEST(random_chunks_arrive_between_other_replies_in_bounded_memory_on_every_transport)
{
    uint64_t rng_state = harness_get_seed();
    for (int i = 0; i < transport_count; i++) {
        struct connection connection = open_connection(transports[i]);
        struct generator generator = {.offset = REPLY_LENGTH,
                                      .rng_state = harness_get_random(&rng_state) | 1};
        generator.end_offset = 400000 + (size_t)get_random_below(&rng_state, 100000);
        append_pattern(bufferevent_get_output(connection.local), 0, REPLY_LENGTH);
        evo_future *future = evo_begin(fixture.bridge, &(evo_chain_config){.context = &generator});
        future =
            add_compose_stage(future, start_generator(fixture.pool, connection.local, &generator));
        seal_generator(evo_then_loop(future, append_next_reply, connection.local), &generator);

        struct evbuffer *input = bufferevent_get_input(connection.peer);
        bufferevent_setwatermark(connection.peer, EV_READ, 0, CHUNK_SIZE);
        bufferevent_enable(connection.peer, EV_READ);
        run_until_stalled();
        CHECK_EQ(generator.completion.completion_count, 0);
        for (size_t offset = 0; offset < generator.end_offset + REPLY_LENGTH;) {
            CHECK(get_buffered_output(connection.local) <= 4 * CHUNK_SIZE);
            if (evbuffer_get_length(input) == 0)
                event_base_loop(fixture.base, EVLOOP_ONCE);
            size_t length = (size_t)get_random_below(&rng_state, 2 * CHUNK_SIZE);
            length = length < evbuffer_get_length(input) ? length : evbuffer_get_length(input);
            drain_pattern(input, offset, length);
            offset += length;
        }
        CHECK_EQ(await_generator(&generator), 0);
        close_connection(&connection);
    }
}

LOOP_TEST(one_thousand_stalled_readers_occupy_no_worker)
{
    enum { STREAM_COUNT = 1000 };
    struct generator *generators = calloc(STREAM_COUNT, sizeof *generators);
    struct bufferevent *outputs[STREAM_COUNT];
    evo_scope *scope = evo_scope_new(fixture.bridge);
    REQUIRE(generators && scope);
    for (int i = 0; i < STREAM_COUNT; i++) {
        generators[i].end_offset = SIZE_MAX;
        outputs[i] = create_stalled_output();
        evo_future *future = start_generator(fixture.pool, outputs[i], &generators[i]);
        seal_generator(evo_in_scope(future, scope), &generators[i]);
    }
    for (int i = 0; i < STREAM_COUNT; i++)
        RUN_LOOP_UNTIL(get_buffered_output(outputs[i]) == 2 * CHUNK_SIZE);
    run_until_stalled();
    evo_pool_stats stats = get_pool_stats(fixture.pool);
    CHECK(stats.submitted == 2 * STREAM_COUNT && stats.active == 0 && stats.queued == 0);
    block_workers(fixture.pool, 4); /* Returns only if every worker is available. */
    gate_open(&fixture.gate);

    evo_scope_close(scope, NULL, NULL);
    for (int i = 0; i < STREAM_COUNT; i++)
        bufferevent_free(outputs[i]);
    run_loop();
    for (int i = 0; i < STREAM_COUNT; i++)
        CHECK_COMPLETED(generators[i].completion, 0, EVO_ECANCELED);
    free(generators);
}

enum ending { CANCEL, CLOSE_SCOPE, TIMEOUT, FREE_BRIDGE, FREE_OUTPUT_FIRST, ENDING_COUNT };

LOOP_TEST(a_stalled_stream_releases_its_state_on_its_pool_after_every_kind_of_cancellation)
{
    evo_pool *pool = POOL(.core_threads = 1, .max_threads = 1);
    for (int ending = 0; ending < ENDING_COUNT; ending++) {
        struct generator generator = {.end_offset = SIZE_MAX};
        struct bufferevent *output = create_stalled_output();
        evo_scope *scope = evo_scope_new(fixture.bridge);
        evo_future *future = evo_in_scope(start_generator(pool, output, &generator), scope);
        RUN_LOOP_UNTIL(get_buffered_output(output) == 2 * CHUNK_SIZE);
        seal_generator(evo_timeout(future, ending == TIMEOUT ? 0 : EVO_FOREVER), &generator);
        if (ending == FREE_OUTPUT_FIRST) {
            bufferevent_free(output);
            run_loop_once();
        }
        if (ending == CLOSE_SCOPE)
            evo_scope_close(scope, NULL, NULL);
        else if (ending == FREE_BRIDGE)
            free_bridge();
        else if (ending != TIMEOUT)
            CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
        CHECK_EQ(await_generator(&generator), ending == TIMEOUT ? EVO_ETIMEDOUT : EVO_ECANCELED);
        CHECK(pthread_equal(generator.release_thread, generator.step_thread));
        if (ending != FREE_OUTPUT_FIRST)
            bufferevent_free(output);
        if (ending == FREE_BRIDGE)
            fixture.bridge = evo_bridge_new(fixture.base);
    }
}

LOOP_TEST(cancelling_a_running_step_discards_its_chunk_and_releases_the_state_afterwards)
{
    struct generator generator = {.end_offset = SIZE_MAX, .gate = &fixture.gate};
    struct bufferevent *output = create_stalled_output();
    evo_future *future =
        seal_generator(start_generator(fixture.pool, output, &generator), &generator);
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    run_loop_once();
    gate_open(&fixture.gate);
    CHECK_EQ(await_generator(&generator), EVO_ECANCELED);
    CHECK(generator.step_count == 1 && get_buffered_output(output) == 0);
    bufferevent_free(output);
}

LOOP_TEST(the_release_waits_for_a_full_lane_and_survives_a_stopped_pool)
{
    for (int stops_pool = 0; stops_pool < 2; stops_pool++) {
        evo_pool *pool = POOL(.core_threads = 2);
        evo_pool *lane = LANE(pool, .width = 1);
        struct generator generator = {.end_offset = SIZE_MAX};
        struct bufferevent *output = create_stalled_output();
        evo_future *future = seal_generator(start_generator(lane, output, &generator), &generator);
        RUN_LOOP_UNTIL(get_buffered_output(output) == 2 * CHUNK_SIZE);
        block_workers(lane, 1);
        fill_pool(lane);
        evo_cancel(future);
        run_loop_once();
        CHECK_EQ(read_counter(&generator.release_count), 0);
        if (stops_pool)
            evo_pool_shutdown_now(pool);
        else
            gate_open(&fixture.gate);
        CHECK_EQ(await_generator(&generator), EVO_ECANCELED);
        drain_gate(pool);
        bufferevent_free(output);
    }
}

LOOP_TEST(a_failed_step_or_a_frozen_output_fails_the_stream)
{
    struct generator generator = {.end_offset = CHUNK_SIZE + 1, .final_status = -EIO};
    struct bufferevent *output = create_stalled_output();
    seal_generator(start_generator(fixture.pool, output, &generator), &generator);
    CHECK_EQ(await_generator(&generator), -EIO);
    CHECK_EQ(get_buffered_output(output), CHUNK_SIZE);

    generator = (struct generator){.end_offset = SIZE_MAX};
    evbuffer_freeze(bufferevent_get_output(output), 0);
    seal_generator(start_generator(fixture.pool, output, &generator), &generator);
    CHECK_EQ(await_generator(&generator), -EPIPE);
    bufferevent_free(output);
}

/* Commits one byte of a large reservation, as a compressor does for a short output. */
static int generate_one_byte(evo_task *task, struct evbuffer *chunk, void *remaining_count)
{
    (void)task;
    struct evbuffer_iovec extent;
    REQUIRE(evbuffer_reserve_space(chunk, CHUNK_SIZE, &extent, 1) == 1);
    memset(extent.iov_base, 'x', CHUNK_SIZE);
    extent.iov_len = 1;
    evbuffer_commit_space(chunk, &extent, 1);
    return --*(int *)remaining_count > 0 ? EVO_STREAM_MORE : 0;
}

static int move_chunk(struct evbuffer *chunk, void *output)
{
    return evbuffer_add_buffer(bufferevent_get_output(output), chunk);
}

LOOP_TEST(short_chunks_do_not_keep_their_allocations_in_the_output)
{
    enum { STEP_COUNT = 500 };
    for (int uses_deliver = 0; uses_deliver < 2; uses_deliver++) {
        int remaining_count = STEP_COUNT;
        struct bufferevent *output = create_stalled_output();
        evo_stream_config config = {.deliver = uses_deliver ? move_chunk : NULL, .arg = output};
        int64_t baseline_kib = proc_get_memory_kib();
        CHECK_EQ(run_chain(evo_produce(fixture.bridge, fixture.pool, output, generate_one_byte,
                                       &remaining_count, NULL, &config)),
                 0);
        CHECK_EQ(get_buffered_output(output), STEP_COUNT);
        /* libevent's smallest chain occupies 1 KiB, and a reservation at least 8 KiB. */
        CHECK(proc_get_memory_kib() - baseline_kib < 5 * STEP_COUNT);
        if (!uses_deliver)
            CHECK(evbuffer_peek(bufferevent_get_output(output), -1, NULL, NULL, 0) <= 2);
        bufferevent_free(output);
    }
}

LOOP_TEST(invalid_producer_arguments_are_logged_and_the_state_is_released)
{
    struct bufferevent *output = create_stalled_output();
    /* Static, because the relaxed increments are not ordered before a reuse of the stack. */
    static atomic_int release_count;
#define PRODUCE(pool, output, step, ...)                                                           \
    evo_produce(fixture.bridge, pool, output, step, &release_count, count_call,                    \
                &(evo_stream_config){__VA_ARGS__})
    CHECK_LOGGED_NULL(PRODUCE(NULL, output, generate_chunk, 0), -EINVAL, "pool is NULL");
    CHECK_LOGGED_NULL(PRODUCE(fixture.pool, NULL, generate_chunk, 0), -EINVAL, "output is NULL");
    CHECK_LOGGED_NULL(PRODUCE(fixture.pool, output, NULL, 0), -EINVAL, "step is NULL");
    CHECK_LOGGED_NULL(PRODUCE(fixture.pool, output, generate_chunk, .chunk_size = (16 << 20) + 1),
                      -EINVAL, "chunk_size is 16777217,");
    CHECK_LOGGED_NULL(PRODUCE(fixture.pool, output, generate_chunk, .reserved[2] = 1), -EINVAL,
                      "reserved[2]");
    RUN_LOOP_UNTIL(atomic_load(&release_count) == 5);
    bufferevent_free(output);
}
