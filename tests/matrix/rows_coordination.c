/* The rows of coordination.h. */
#include "matrix/row.h"

static evo_future *start_locked_work(evo_bridge *bridge, void *call)
{
    (void)bridge;
    return submit_work(call);
}

static void free_keyed_mutex(struct call *call)
{
    evo_keyed_mutex_free(call->state);
}

static void create_keyed_mutex(struct call *call)
{
    REQUIRE((call->state = evo_keyed_mutex_new(0)) != NULL);
    call->release = free_keyed_mutex;
}

ROW(evo_with_key, (bridge, call->state, "key", 3, start_locked_work, call),
    .prepare = create_keyed_mutex, .traits = NO_QUEUE_DEADLINE);

static evo_future *start_empty_chain(evo_bridge *bridge, void *unused)
{
    (void)unused;
    return evo_begin(bridge, NULL);
}

/* Locks the key for a chain that ends soon afterwards. Returns the mutex. */
static evo_keyed_mutex *lock_key_briefly(struct call *call)
{
    evo_future *future = evo_with_key(call->bridge, call->state, "key", 3, start_empty_chain, NULL);
    EXPECT_EQ(evo_finally(future, NULL, NULL), 0);
    return call->state;
}

ROW(evo_with_key, (bridge, lock_key_briefly(call), "key", 3, start_locked_work, call),
    .variant = "contended", .prepare = create_keyed_mutex, .traits = NO_QUEUE_DEADLINE);

static void free_sequence(struct call *call)
{
    evo_sequence_free(call->state);
}

static void create_sequence(struct call *call)
{
    REQUIRE((call->state = evo_sequence_new(call->bridge)) != NULL);
    call->release = free_sequence;
}

ROW(evo_in_sequence, (submit_work(call), call->state), .prepare = create_sequence,
    .traits = NO_QUEUE_DEADLINE);

/* Adds a chain that ends soon afterwards. Returns the sequence. */
static evo_sequence *add_predecessor(struct call *call)
{
    evo_future *future = evo_in_sequence(evo_begin(call->bridge, NULL), call->state);
    EXPECT_EQ(evo_finally(future, NULL, NULL), 0);
    return call->state;
}

ROW(evo_in_sequence, (evo_begin(bridge, NULL), add_predecessor(call)), .variant = "later_stage",
    .prepare = create_sequence, .extend = append_work, .traits = NO_QUEUE_DEADLINE);

static int count_batch_effects(evo_task *task, void *const *calls, int *statuses, size_t count,
                               void *unused)
{
    (void)task, (void)unused;
    for (size_t i = 0; i < count; i++) {
        ((struct call *)calls[i])->effect_count++;
        statuses[i] = 0;
    }
    return 0;
}

static void free_batcher(struct call *call)
{
    evo_batcher_free(call->state);
}

static evo_batcher *create_batcher(struct call *call, evo_pool *pool)
{
    REQUIRE((call->state = evo_batcher_new(pool, count_batch_effects, NULL, NULL)) != NULL);
    call->release = free_batcher;
    return call->state;
}

ROW(evo_batch, (bridge, create_batcher(call, pool), call), .traits = WAITS_FOR_CAPACITY);

static int load_call(evo_task *task, const void *key, size_t key_length, void *call)
{
    (void)key, (void)key_length;
    ((struct call *)call)->effect_count++;
    evo_task_set_value(task, call, NULL);
    return 0;
}

static bool is_loaded_call(const void *value, struct call *call)
{
    return value == call;
}

static void free_single_flight(struct call *call)
{
    evo_single_flight_free(call->state);
}

static void create_single_flight(struct call *call)
{
    REQUIRE((call->state = evo_single_flight_new(load_call, call, NULL)) != NULL);
    call->release = free_single_flight;
}

ROW(evo_load_once, (bridge, pool, call->state, "key", 3), .prepare = create_single_flight,
    .is_expected_value = is_loaded_call, .traits = DETACHES_TASK);
