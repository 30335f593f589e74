/* The rows of stream.h and control_flow.h. */
#include "matrix/row.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>

static evo_future *start_iteration(evo_bridge *bridge, void *call)
{
    (void)bridge;
    return submit_work(call);
}

static bool is_always_done(int status, void *value, void *call)
{
    (void)status, (void)value;
    EXPECT(!evo_get_chain_context() || evo_get_chain_context() == call);
    return true;
}

ROW(evo_repeat_until, (bridge, start_iteration, is_always_done, call), .traits = NO_QUEUE_DEADLINE);

static int preserve_error(evo_task *task, void *arg)
{
    (void)arg;
    return evo_task_error(task);
}

ROW(evo_always_loop, (submit_work(call), preserve_error, NULL),
    .traits = HAS_LATER_STAGE | NO_QUEUE_DEADLINE);

#define SHIELD_REASON "shielded work runs to its end"

ROW(evo_shield, (evo_ready(bridge, 0, NULL, NULL)), .extend = append_work);
ROW(evo_shield, (submit_work(call)), .variant = "work", .traits = NO_QUEUE_DEADLINE,
    .exceptions = {INAPPLICABLE_IN("*/cancel_[aqw]*", "the condition needs work that is removed"),
                   EXPECT_IN("*/timeout_queued", EVO_ETIMEDOUT, 1, SHIELD_REASON),
                   EXPECT_IN("*/shed", 0, 1, SHIELD_REASON)});

/* evo_bridge_free() frees the scope. */
static evo_scope *create_scope_with_member(evo_bridge *bridge)
{
    evo_scope *scope = evo_scope_new(bridge);
    REQUIRE(evo_finally(evo_in_scope(evo_ready(bridge, 0, NULL, NULL), scope), NULL, NULL) == 0);
    return scope;
}

ROW(evo_scope_join, (create_scope_with_member(bridge)), .extend = append_work);

static void free_connection(struct call *call)
{
    bufferevent_free(call->connection);
}

static void create_connection(struct call *call)
{
    REQUIRE((call->connection = bufferevent_socket_new(call->base, -1, 0)) != NULL);
    bufferevent_disable(call->connection, EV_WRITE);
    call->release = free_connection;
}

/* Counts a step in `effect_count`. The cell expects one progress report, so only the first step
 * calls run_work(). */
static void count_step(evo_task *task, struct call *call)
{
    if (call->effect_count == 0)
        EXPECT_EQ(run_work(task, call), 0);
    else
        call->effect_count++;
}

static int produce_one_byte(evo_task *task, struct evbuffer *chunk, void *arg)
{
    struct call *call = arg;
    count_step(task, call);
    REQUIRE(evbuffer_add(chunk, "x", 1) == 0);
    return call->effect_count < 2 ? EVO_STREAM_MORE : 0;
}

static int count_complete_outputs(struct call *call)
{
    return evbuffer_get_length(bufferevent_get_output(call->connection)) == 2;
}

#define STREAM_TRAITS (HAS_SEVERAL_TASKS | WAITS_AGAIN | WAITS_FOR_CAPACITY | HAS_LATE_EFFECT)

ROW(evo_produce, (bridge, pool, call->connection, produce_one_byte, call, NULL, NULL),
    .prepare = create_connection, .count_effects = count_complete_outputs, .traits = STREAM_TRAITS);

static void create_connection_with_input(struct call *call)
{
    struct bufferevent *ends[2];
    REQUIRE(bufferevent_pair_new(call->base, 0, ends) == 0);
    bufferevent_enable(ends[0], EV_READ);
    REQUIRE(bufferevent_write(ends[1], "x", 1) == 0);
    bufferevent_disable(ends[0], EV_READ);
    bufferevent_free(ends[1]);
    call->connection = ends[0];
    call->release = free_connection;
}

static int consume_chunk(evo_task *task, struct evbuffer *chunk, void *call)
{
    size_t length = evbuffer_get_length(chunk);
    count_step(task, call);
    REQUIRE(evbuffer_drain(chunk, length) == 0);
    return length > 0 ? EVO_STREAM_MORE : 0;
}

static int count_complete_inputs(struct call *call)
{
    return call->effect_count == 2;
}

ROW(evo_consume, (bridge, pool, call->connection, 1, consume_chunk, call, NULL, NULL),
    .prepare = create_connection_with_input, .count_effects = count_complete_inputs,
    .traits = STREAM_TRAITS);
