/* Identical lookups in flight share one worker. */
#include "dns/resolver.h"

#include <evoffload/stats.h>
#include <stdio.h>

static evo_future *start_lookup(struct outcome *outcome, evo_pool *pool, const char *host)
{
    return capture_outcome(outcome, evo_dns_getaddrinfo(fixture.bridge, pool, host, NULL, NULL));
}

/* Frees the result, so a result that two callers shared would be freed twice. */
static bool has_expected_result(struct outcome *outcome)
{
    await_completion(outcome);
    evo_addresses *addresses = outcome->value;
    bool is_expected =
        outcome->status == 0 && addresses->count == 1 && get_port(addresses->list->ai_addr) == 1;
    free(addresses);
    return is_expected;
}

DNS_TEST(identical_lookups_share_one_worker_and_results_are_not_cached)
{
    static struct outcome callers[1000];
    mock_resolver.blocks_at_gate = true;
    evo_pool *pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE);
    for (int i = 0; i < COUNT_OF(callers); i++)
        start_lookup(&callers[i], pool, "a.test");
    gate_open(&fixture.gate);
    for (int i = 0; i < COUNT_OF(callers); i++)
        CHECK(has_expected_result(&callers[i]));
    CHECK_EQ(read_counter(&mock_resolver.lookup_count), 1);
    start_lookup(&callers[0], pool, "a.test");
    CHECK(has_expected_result(&callers[0]) && read_counter(&mock_resolver.lookup_count) == 2);
}

DNS_TEST(lookups_that_differ_in_any_way_are_not_shared)
{
    static const struct addrinfo hints[] = {{0},
                                            {.ai_flags = AI_CANONNAME},
                                            {.ai_family = AF_INET},
                                            {.ai_socktype = SOCK_DGRAM},
                                            {.ai_protocol = IPPROTO_TCP}};
    struct outcome callers[11];
    struct outcome *next_caller = callers;
    mock_resolver.blocks_at_gate = true;
    for (int i = 0; i < COUNT_OF(hints); i++)
        capture_outcome(next_caller++, evo_dns_getaddrinfo(fixture.bridge, fixture.pool, "a.test",
                                                           NULL, &hints[i]));
    capture_outcome(next_caller++,
                    evo_dns_getaddrinfo(fixture.bridge, fixture.pool, "a.test", "", NULL));
    capture_outcome(next_caller++,
                    evo_dns_getaddrinfo(fixture.bridge, fixture.pool, "a.test", "1", NULL));
    capture_outcome(next_caller++,
                    evo_dns_getaddrinfo(fixture.bridge, fixture.pool, "a.test", "2", NULL));
    start_lookup(next_caller++, fixture.pool, "a.test");
    start_lookup(next_caller++, fixture.pool, "b.test");
    start_lookup(next_caller++, POOL(.name = "other"), "a.test");
    gate_open(&fixture.gate);
    while (next_caller > callers)
        CHECK(has_expected_result(--next_caller));
    CHECK_EQ(read_counter(&mock_resolver.lookup_count), COUNT_OF(callers));
}

DNS_TEST(every_caller_receives_the_error_or_the_rejection)
{
    mock_resolver.gai_code = EAI_AGAIN;
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_CALLER_RUNS);
    struct outcome first, second, rejected;
    start_lookup(&first, pool, "a.test");
    start_lookup(&rejected, pool, "b.test");
    start_lookup(&second, pool, "a.test");
    CHECK_EQ(await_completion(&rejected), EVO_EFULL);
    gate_open(&fixture.gate);
    CHECK(await_completion(&first) == EVO_EAI(EAI_AGAIN) &&
          await_completion(&second) == EVO_EAI(EAI_AGAIN));
}

DNS_TEST(a_cancelled_caller_completes_immediately_without_affecting_others)
{
    mock_resolver.blocks_at_gate = true;
    struct outcome first, second;
    evo_future *first_future = start_lookup(&first, fixture.pool, "a.test");
    start_lookup(&second, fixture.pool, "a.test");
    gate_await_arrivals(&fixture.gate, 1);
    evo_cancel(first_future);
    CHECK_EQ(await_completion(&first), EVO_ECANCELED);
    CHECK_EQ(await_status(
                 evo_timeout(evo_dns_getaddrinfo(fixture.bridge, fixture.pool, "a.test", 0, 0), 1)),
             EVO_ETIMEDOUT);
    gate_open(&fixture.gate);
    CHECK(has_expected_result(&second) && read_counter(&mock_resolver.lookup_count) == 1);
}

DNS_TEST(a_queued_lookup_is_removed_when_its_last_caller_cancels)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    struct outcome first, second, later;
    evo_future *futures[] = {start_lookup(&first, pool, "a.test"),
                             start_lookup(&second, pool, "a.test")};
    evo_cancel(futures[0]);
    CHECK_EQ(get_pool_stats(pool).queued, 1);
    evo_cancel(futures[1]);
    CHECK_EQ(get_pool_stats(pool).queued, 0);
    start_lookup(&later, pool, "a.test");
    gate_open(&fixture.gate);
    CHECK(has_expected_result(&later) && read_counter(&mock_resolver.lookup_count) == 1);
    CHECK(await_completion(&first) == EVO_ECANCELED && await_completion(&second) == EVO_ECANCELED);
}

DNS_TEST(a_queue_deadline_affects_only_its_caller)
{
    evo_pool *pool = create_busy_pool(2, EVO_REJECT_ABORT);
    struct outcome caller_without_deadline;
    start_lookup(&caller_without_deadline, pool, "a.test");
    for (const char *const *host = (const char *[]){"a.test", "b.test", NULL}; *host; host++) {
        evo_future *future_with_deadline =
            evo_dns_getaddrinfo(fixture.bridge, pool, *host, NULL, NULL);
        CHECK_EQ(await_status(evo_queue_deadline(future_with_deadline, 1)), EVO_ETIMEDOUT);
        CHECK_EQ(get_pool_stats(pool).queued, 1);
    }
    gate_open(&fixture.gate);
    CHECK(has_expected_result(&caller_without_deadline) &&
          read_counter(&mock_resolver.lookup_count) == 1);
}

DNS_TEST(a_queue_deadline_does_not_affect_a_running_lookup)
{
    mock_resolver.blocks_at_gate = true;
    struct outcome caller;
    evo_future *future = evo_dns_getaddrinfo(fixture.bridge, fixture.pool, "a.test", NULL, NULL);
    gate_await_arrivals(&fixture.gate, 1);
    capture_outcome(&caller, evo_queue_deadline(future, 0));
    open_gate_after_ms(20);
    CHECK(has_expected_result(&caller));
}

DNS_TEST(retries_of_a_blocked_lookup_use_one_worker_and_its_result_is_freed)
{
    mock_resolver.blocks_at_gate = true;
    for (int i = 0; i < 10; i++) {
        struct outcome retry;
        evo_future *future = start_lookup(&retry, fixture.pool, "a.test");
        gate_await_arrivals(&fixture.gate, 1);
        evo_cancel(future);
        CHECK_EQ(await_completion(&retry), EVO_ECANCELED);
    }
    gate_open(&fixture.gate);
    run_loop();
    CHECK(get_pool_stats(fixture.pool).submitted == 1 && get_unobserved_failures().count == 0);
}

DNS_TEST(a_blocked_lookup_with_no_callers_lets_the_loop_exit)
{
    mock_resolver.blocks_at_gate = true;
    struct outcome caller;
    evo_future *future = start_lookup(&caller, fixture.pool, "a.test");
    gate_await_arrivals(&fixture.gate, 1);
    evo_cancel(future);
    run_loop();
    CHECK(caller.is_complete && caller.status == EVO_ECANCELED);
}

DNS_TEST(the_pool_slot_is_released_before_a_caller_completes)
{
    evo_pool *pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE);
    for (int i = 0; i < 500; i++)
        CHECK_EQ(await_status(evo_dns_getaddrinfo(fixture.bridge, pool, "a.test", NULL, NULL)), 0);
    CHECK_EQ(evo_pool_free(disown_pool(pool)), 0);
}

DNS_TEST(a_discarded_lookup_completes_every_caller)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_DISCARD_OLDEST);
    struct outcome first, second, newer, discarded;
    start_lookup(&first, pool, "a.test");
    start_lookup(&second, pool, "a.test");
    start_lookup(&newer, pool, "b.test");
    CHECK(await_completion(&first) == EVO_EDISCARDED &&
          await_completion(&second) == EVO_EDISCARDED);
    evo_pool_shutdown_now(pool);
    CHECK_EQ(await_completion(&newer), EVO_ECANCELED);
    start_lookup(&discarded, create_full_pool(EVO_REJECT_DISCARD), "a.test");
    CHECK_EQ(await_completion(&discarded), EVO_EDISCARDED);
    CHECK(read_counter(&mock_resolver.lookup_count) == 0 && get_unobserved_failures().count == 0);
}

DNS_TEST(freeing_the_bridge_cancels_every_caller_and_waits_for_no_lookup)
{
    mock_resolver.blocks_at_gate = true;
    evo_pool *pool = POOL(.core_threads = 1);
    struct outcome running, queued;
    start_lookup(&running, pool, "a.test");
    start_lookup(&queued, pool, "b.test");
    gate_await_arrivals(&fixture.gate, 1);
    free_bridge();
    CHECK(running.is_complete && running.status == EVO_ECANCELED && !running.value);
    CHECK(queued.is_complete && queued.status == EVO_ECANCELED);
}

DNS_TEST(a_shutdown_that_abandons_a_blocked_lookup_lets_the_loop_exit)
{
    mock_resolver.blocks_at_gate = true;
    struct outcome blocked_caller;
    start_lookup(&blocked_caller, fixture.pool, "a.test");
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, 0, 0, NULL, NULL), 0);
    run_loop();
    CHECK(blocked_caller.is_complete && blocked_caller.status == EVO_ECANCELED);
    gate_open(&fixture.gate);
    RUN_LOOP_UNTIL(get_pool_stats(fixture.pool).terminated);
    run_loop_once();
}

static void count_completion(int status, void *counter)
{
    CHECK(status == 0 || status == EVO_ECANCELED);
    increment_counter(counter);
}

enum { ITERATION_COUNT = 600, HOST_COUNT = 5 };

static void *resolve_and_cancel_randomly(void *seed)
{
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    evo_future *recent_futures[8] = {0};
    atomic_int completion_count = 0;
    for (int i = 0; i < ITERATION_COUNT; i++) {
        evo_future **slot = &recent_futures[get_random_below(seed, COUNT_OF(recent_futures))];
        if (*slot && get_random_below(seed, 2))
            evo_cancel(*slot);
        evo_future_unref(*slot);
        char host[16];
        snprintf(host, sizeof host, "%d.test", get_random_below(seed, HOST_COUNT));
        *slot = evo_future_ref(evo_dns_getaddrinfo(bridge, fixture.pool, host, NULL, NULL));
        CHECK_EQ(evo_finally(*slot, count_completion, &completion_count), 0);
        if (get_random_below(seed, 4) == 0)
            event_base_loop(base, EVLOOP_ONCE);
    }
    event_base_dispatch(base);
    CHECK_EQ(read_counter(&completion_count), ITERATION_COUNT);
    for (int i = 0; i < COUNT_OF(recent_futures); i++)
        evo_future_unref(recent_futures[i]);
    evo_bridge_free(bridge);
    event_base_free(base);
    return NULL;
}

DNS_TEST(every_caller_completes_once_under_random_cancellation_on_two_loops)
{
    uint64_t seeds[] = {harness_get_seed(), harness_get_seed() + 1};
    pthread_t other_thread = thread_start(resolve_and_cancel_randomly, &seeds[0]);
    run_on_new_thread(resolve_and_cancel_randomly, &seeds[1]);
    thread_join(other_thread);
}

DNS_TEST(any_allocation_of_a_shared_lookup_may_fail)
{
    evo_pool *pool = POOL(.core_threads = 1, .prestart = true);
    int failure_count = 0;
    bool has_failed = true;
    for (int allocation_number = 1; has_failed; allocation_number++) {
        struct outcome callers[3];
        schedule_allocation_failure(allocation_number);
        for (int i = 0; i < COUNT_OF(callers); i++)
            start_lookup(&callers[i], pool, "a.test");
        run_loop();
        has_failed = schedule_allocation_failure(0);
        for (int i = 0; i < COUNT_OF(callers); i++) {
            CHECK(has_expected_result(&callers[i]) || (has_failed && callers[i].status == -ENOMEM));
            failure_count += callers[i].status < 0;
        }
    }
    CHECK(failure_count >= 3);
}

static int compose_lookup(evo_task *task, void *unused)
{
    (void)unused;
    return evo_compose(task,
                       evo_dns_getaddrinfo(fixture.bridge, fixture.pool, "a.test", NULL, NULL));
}

DNS_TEST(a_draining_pool_accepts_lookups_only_from_earlier_chains)
{
    struct outcome earlier, later;
    capture_outcome(&earlier, evo_then_loop(evo_submit(fixture.bridge, fixture.pool, run_gated_task,
                                                       &fixture.gate),
                                            compose_lookup, NULL));
    CHECK_EQ(
        evo_pool_shutdown_async(fixture.bridge, fixture.pool, ONE_HOUR_MS, ONE_HOUR_MS, NULL, NULL),
        0);
    start_lookup(&later, fixture.pool, "b.test");
    CHECK_EQ(await_completion(&later), EVO_ESHUTDOWN);
    gate_open(&fixture.gate);
    CHECK(has_expected_result(&earlier));
    run_loop();
}
