/* Seeded property tests. Several loops run pipelined commands against one store, as a server does,
 * with random cancellations and timeouts, and some loops free their bridges with work pending. */
#include "coordination/loops.h"

#include <stdlib.h>

enum { LOOP_COUNT = 4, COMMAND_COUNT = 600, PIPELINE_DEPTH = 24, KEY_COUNT = 5 };

/* The counters are not atomic, so ThreadSanitizer checks the mutual exclusion too. */
static struct store {
    evo_keyed_mutex *mutex;
    evo_batcher *batcher;
    evo_single_flight *flight;
    int counters[KEY_COUNT];
    int last_command_index[KEY_COUNT][LOOP_COUNT];
    int write_count;
    atomic_int live_value_count;
} store;

struct command {
    struct client *client;
    int index, key, new_counter, write_count;
    bool is_load, is_interrupted;
    evo_future *future; /* A counted reference. */
};

struct client {
    int index;
    uint64_t rng_state;
    evo_bridge *bridge;
    evo_sequence *sequence;
    int started_count, reply_count, write_count;
    int stop_reply_count; /* The loop stops, and its bridge is freed, at this `reply_count`. */
    bool is_stopped;
    struct command commands[COMMAND_COUNT];
};

static int write_counters(evo_task *task, void *const *items, int *statuses, size_t count,
                          void *unused)
{
    (void)unused;
    CHECK(!evo_task_cancelled(task) && count >= 1 && count <= 3);
    for (size_t i = 0; i < count; i++) {
        struct command *command = items[i];
        store.counters[command->key] = command->new_counter;
        store.write_count++;
        command->write_count++;
        statuses[i] = command->index;
    }
    return 0;
}

static int read_counter_and_add_one(evo_task *task, void *arg)
{
    (void)task;
    struct command *command = arg;
    command->new_counter = store.counters[command->key] + 1;
    return 0;
}

static int compose_write(evo_task *task, void *command)
{
    return evo_compose(task, evo_batch(evo_task_bridge(task), store.batcher, command));
}

static evo_future *add_random_timeout(struct command *command, evo_future *future)
{
    if (get_random_below(&command->client->rng_state, 12) != 0)
        return future;
    command->is_interrupted = true;
    return evo_timeout(future, 0);
}

static evo_future *start_increment(evo_bridge *bridge, void *arg)
{
    struct command *command = arg;
    int *last_command_index = &store.last_command_index[command->key][command->client->index];
    CHECK(*last_command_index <= command->index);
    *last_command_index = command->index;
    evo_future *future = evo_submit(bridge, fixture.pool, read_counter_and_add_one, command);
    return add_random_timeout(command, evo_then_loop(future, compose_write, command));
}

static void *copy_key(const void *key)
{
    int *copy = malloc(sizeof *copy);
    REQUIRE(copy);
    increment_counter(&store.live_value_count);
    return memcpy(copy, key, sizeof *copy);
}

static void destroy_key(void *key)
{
    atomic_fetch_sub_explicit(&store.live_value_count, 1, memory_order_relaxed);
    free(key);
}

static int load_key(evo_task *task, const void *key, size_t key_length, void *unused)
{
    (void)key_length, (void)unused;
    if (evo_task_cancelled(task))
        return EVO_ECANCELED;
    evo_task_set_value(task, copy_key(key), destroy_key);
    return 0;
}

static int check_loaded_key(evo_task *task, void *arg)
{
    const struct command *command = arg;
    CHECK_EQ(*(int *)evo_task_value(task), command->key);
    return command->index;
}

static void start_command(struct client *client);

static void check_reply(int status, void *arg)
{
    struct command *command = arg;
    struct client *client = command->client;
    client->write_count += command->write_count;
    if (status >= 0)
        CHECK(status == command->index && command->write_count == !command->is_load);
    else
        CHECK((command->is_interrupted || client->is_stopped) && command->write_count <= 1 &&
              (status == EVO_ECANCELED || status == EVO_ETIMEDOUT));
    CHECK(client->is_stopped || command->index == client->reply_count);
    if (++client->reply_count == client->stop_reply_count)
        event_base_loopbreak(evo_bridge_base(client->bridge));
    if (!client->is_stopped && client->started_count < COMMAND_COUNT)
        start_command(client);
}

static void start_command(struct client *client)
{
    struct command *command = &client->commands[client->started_count];
    *command = (struct command){.client = client,
                                .index = client->started_count++,
                                .key = get_random_below(&client->rng_state, KEY_COUNT),
                                .is_load = get_random_below(&client->rng_state, 3) == 0};
    const int *key = &command->key;
    evo_future *future =
        command->is_load
            ? evo_load_once(client->bridge, fixture.pool, store.flight, key, sizeof *key)
            : evo_with_key(client->bridge, store.mutex, key, sizeof *key, start_increment, command);
    future = evo_in_sequence(add_random_timeout(command, future), client->sequence);
    if (command->is_load)
        future = evo_then_loop(future, check_loaded_key, command);
    command->future = evo_future_ref(future);
    CHECK_EQ(evo_finally(future, check_reply, command), 0);
    int distance = get_random_below(&client->rng_state, 8 * PIPELINE_DEPTH);
    if (distance < PIPELINE_DEPTH && distance <= command->index) {
        command[-distance].is_interrupted = true;
        evo_cancel(command[-distance].future);
    }
}

static void *run_client(void *arg)
{
    struct client *client = arg;
    client->bridge = create_other_bridge();
    client->sequence = evo_sequence_new(client->bridge);
    for (int i = 0; i < PIPELINE_DEPTH; i++)
        start_command(client);
    run_other_loop(client->bridge);
    CHECK_EQ(client->reply_count, client->stop_reply_count);
    client->is_stopped = true;
    free_other_bridge(client->bridge);
    evo_sequence_free(client->sequence);
    CHECK_EQ(client->reply_count, client->started_count);
    for (int i = 0; i < client->started_count; i++)
        evo_future_unref(client->commands[i].future);
    return NULL;
}

static void run_clients(uint64_t *rng_state, bool is_uninterruptible)
{
    evo_single_flight_config flight_config = {.copy_value = copy_key,
                                              .uninterruptible = is_uninterruptible};
    store = (struct store){.mutex = evo_keyed_mutex_new(0),
                           .batcher = evo_batcher_new(fixture.pool, write_counters, NULL,
                                                      &(evo_batcher_config){.max_batch_size = 3}),
                           .flight = evo_single_flight_new(load_key, NULL, &flight_config)};
    struct client *clients = calloc(LOOP_COUNT, sizeof *clients);
    REQUIRE(clients && store.mutex && store.batcher && store.flight);
    pthread_t threads[LOOP_COUNT];
    for (int i = 0; i < LOOP_COUNT; i++) {
        clients[i].index = i;
        clients[i].rng_state = harness_get_random(rng_state);
        clients[i].stop_reply_count =
            i % 2 ? 1 + get_random_below(rng_state, COMMAND_COUNT) : COMMAND_COUNT;
        threads[i] = thread_start(run_client, &clients[i]);
    }
    int client_write_count = 0;
    for (int i = 0; i < LOOP_COUNT; i++) {
        thread_join(threads[i]);
        client_write_count += clients[i].write_count;
    }
    evo_keyed_mutex_free(store.mutex);
    evo_batcher_free(store.batcher);
    evo_single_flight_free(store.flight);
    await_idle(fixture.pool);
    int counter_sum = 0;
    for (int key = 0; key < KEY_COUNT; key++)
        counter_sum += store.counters[key];
    CHECK(store.write_count > 0);
    CHECK_EQ(counter_sum, store.write_count);
    CHECK_EQ(client_write_count, store.write_count);
    CHECK_EQ(read_counter(&store.live_value_count), 0);
    free(clients);
}

LOOP_TEST(pipelined_commands_from_several_loops_are_atomic_ordered_and_completed_once)
{
    uint64_t rng_state = harness_get_seed();
    for (int round = 0; round < 4; round++)
        run_clients(&rng_state, round % 2);
}
