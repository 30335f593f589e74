#include "stress/workload.h"
#include "stress/faults.h"

#include <event2/event.h>
#include <stdlib.h>

struct controller {
    struct workload *workload;
    struct event *timer;
    int remaining_tick_count;
    int shutdown_tick;
    void (*on_tick)(struct workload *workload);
    struct workload_totals *totals;
};

/* Static, so that on_pool_error() can distinguish a task_record from other task arguments by
 * address. */
static struct workload global_workload;

static void on_pool_error(int status, void *arg)
{
    for (int i = LOOP_CLIENT_COUNT; i < CLIENT_COUNT; i++) {
        const struct client *client = &global_workload.clients[i];
        if ((uintptr_t)arg - (uintptr_t)client->task_records < sizeof client->task_records)
            record_task_completion(status, arg);
    }
}

static void run_loop_batch(struct client *client)
{
    int choice = get_random_below(&client->rng_state, 8);
    if (choice < 2)
        round_run(&client->workload->environment, harness_get_random(&client->rng_state),
                  (struct round_options){0}, &client->round_totals);
    else if (choice == 2 && client->workload->environment.has_library_tasks)
        run_io_batch(client);
    else
        run_stream_batch(client);
}

static void *run_client(void *arg)
{
    struct client *client = arg;
    do {
        if (client - global_workload.clients < LOOP_CLIENT_COUNT)
            run_loop_batch(client);
        else
            run_plain_batch(client);
    } while (!LOAD_RELAXED(global_workload.stopping));
    ADD_RELAXED(global_workload.active_client_count, -1);
    return NULL;
}

static void shut_down_random_pool(struct workload *workload)
{
    enum target pool = (enum target)get_random_below(&workload->rng_state, POOL_COUNT);
    if (is_one_in(&workload->rng_state, 2))
        shut_down_pool(&workload->environment, pool, &workload->rng_state);
    else
        REQUIRE_EQ(evo_pool_shutdown_async(workload->bridge, workload->environment.targets[pool],
                                           get_random_below(&workload->rng_state, 2), EVO_FOREVER,
                                           NULL, NULL),
                   0);
}

/* Reconfiguration ends when `stopping` is set, because it wakes workers and could hide a lost
 * wake-up. */
static void on_timer(evutil_socket_t fd, short events, void *arg)
{
    (void)fd, (void)events;
    struct controller *controller = arg;
    struct workload *workload = controller->workload;
    /* The ticks could otherwise run out before any client thread has been scheduled. */
    if (!LOAD_RELAXED(workload->has_accepted_task))
        return;
    if (controller->remaining_tick_count-- <= 0) {
        atomic_store_explicit(&workload->stopping, true, memory_order_relaxed);
        if (!LOAD_RELAXED(workload->active_client_count))
            event_del(controller->timer);
        return;
    }
    if (!workload->concentrates_load || is_one_in(&workload->rng_state, 16))
        reconfigure_or_inspect_pool(&workload->environment,
                                    get_random_below(&workload->rng_state, POOL_COUNT),
                                    &workload->rng_state);
    if (workload->environment.may_reject &&
        controller->remaining_tick_count == controller->shutdown_tick)
        shut_down_random_pool(workload);
    if (controller->on_tick)
        controller->on_tick(workload);
}

static void add_client_totals(const struct client *client, struct workload_totals *totals)
{
    REQUIRE_EQ(client->received_post_count, client->sent_post_count);
    totals->task_count += client->verified_task_count;
    totals->graph_count += client->round_totals.graph_count;
    totals->schedule_count += client->round_totals.schedule_count;
    totals->post_count += client->sent_post_count;
    totals->io_operation_count += client->io_operation_count;
}

void workload_run(uint64_t seed, int tick_count, void (*on_tick)(struct workload *workload),
                  struct workload_totals *totals)
{
    struct resource_usage baseline = get_resource_usage();
    struct workload *workload = &global_workload;
    *workload = (struct workload){
        .rng_state = seed, .active_client_count = CLIENT_COUNT, .base = create_base_or_abort(true)};
    environment_init(&workload->environment, &workload->rng_state,
                     is_one_in(&workload->rng_state, 2));
    workload->environment.on_error = on_pool_error;
    workload->environment.has_library_tasks = is_one_in(&workload->rng_state, 2);
    workload->concentrates_load = is_one_in(&workload->rng_state, 2);
    workload->bridge = evo_bridge_new(workload->base);

    struct controller controller = {
        workload, NULL, tick_count, get_random_below(&workload->rng_state, 8), on_tick, totals};
    controller.timer = event_new(workload->base, -1, EV_PERSIST, on_timer, &controller);
    REQUIRE(workload->bridge && controller.timer);
    REQUIRE_EQ(event_add(controller.timer, &((struct timeval){0, 1000})), 0);
    for (struct client *client = workload->clients; client < workload->clients + CLIENT_COUNT;
         client++) {
        client->workload = workload;
        client->rng_state = harness_get_random(&workload->rng_state);
        for (int i = 0; i < COUNT_OF(client->post_slots); i++)
            client->post_slots[i] = client;
        client->thread = start_thread_or_abort(run_client, client);
    }
    REQUIRE(event_base_dispatch(workload->base) >= 0);

    for (int i = 0; i < CLIENT_COUNT; i++)
        pthread_join(workload->clients[i].thread, NULL);
    evo_bridge_free(workload->bridge);
    event_free(controller.timer);
    event_base_free(workload->base);
    environment_destroy(&workload->environment, &totals->pools);
    for (int i = 0; i < CLIENT_COUNT; i++)
        add_client_totals(&workload->clients[i], totals);
    free_default_pools();
    wait_for_resource_release(baseline);
}
