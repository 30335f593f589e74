#include "stress/fault_run.h"

#include "pool/introspection.h"

#include <errno.h>
#include <event2/event.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool check_status(struct fault_run *fault_run, int status)
{
    if (status == 0)
        return true;
    if (!fault_run->expected_error || status != fault_run->alternative_error)
        REQUIRE_EQ(status, fault_run->expected_error);
    fault_run->failure_count++;
    return false;
}

bool check_created(struct fault_run *fault_run, const void *object)
{
    REQUIRE(object || errno);
    return check_status(fault_run, object ? 0 : -errno);
}

bool check_submitted(struct fault_run *fault_run, int status)
{
    fault_run->pending_count += status == 0;
    return check_status(fault_run, status);
}

void record_completion(int status, void *fault_run)
{
    check_status(fault_run, status);
    ((struct fault_run *)fault_run)->pending_count--;
}

void record_cancellation(int status, void *fault_run)
{
    record_completion(status == EVO_ECANCELED ? 0 : status, fault_run);
}

void track_future(struct fault_run *fault_run, evo_future *future)
{
    check_submitted(fault_run, evo_finally(future, record_completion, fault_run));
}

void dispatch_loop(struct fault_run *fault_run)
{
    dispatch_or_abort(fault_run->base);
}

int do_nothing(evo_task *task, void *arg)
{
    (void)task, (void)arg;
    return 0;
}

static int on_worker_start(void **state, void *context)
{
    (void)state, (void)context;
    return should_inject_fault(FAULT_WORKER_START) ? -errno : 0;
}

evo_pool_config get_pool_config(struct fault_run *fault_run)
{
    return (evo_pool_config){.name = "faults",
                             .core_threads = 2,
                             .queue_capacity = EVO_QUEUE_UNBOUNDED,
                             .grow_first = true,
                             .context = fault_run,
                             .worker_start = on_worker_start};
}

static void run_scenario(struct fault_run *fault_run, void (*scenario)(struct fault_run *fault_run))
{
    fault_run->failure_count = 0;
    scenario(fault_run);
    dispatch_loop(fault_run);
    REQUIRE_EQ(fault_run->pending_count, 0);
}

static void record_if_starting(const struct evo_worker_info *worker, void *found)
{
    *(bool *)found |= strcmp(worker->state, "starting") == 0;
}

static bool has_starting_worker(evo_pool *pool)
{
    bool found = false;
    evo_pool_for_each_worker(pool, record_if_starting, &found);
    return found;
}

/* Returns true if `scenario` reached call `call_number`, so that a fault was injected. */
static bool run_with_fault(void (*scenario)(struct fault_run *fault_run), enum fault_kind kind,
                           int call_number, bool persistent)
{
    struct resource_usage baseline = get_resource_usage();
    struct fault_run fault_run = {.base = create_base_or_abort(true),
                                  .expected_error = -get_fault_errno(kind)};
    evo_pool_config config = get_pool_config(&fault_run);
    fault_run.bridge = evo_bridge_new(fault_run.base);
    fault_run.pool = evo_pool_new(&config);
    REQUIRE(fault_run.bridge && fault_run.pool);

    faults_inject_at(kind, call_number, persistent);
    run_scenario(&fault_run, scenario);
    bool was_injected = faults_stop() > 0;
    /* A worker whose worker_start hook failed may not have exited yet. */
    while (kind == FAULT_WORKER_START && has_starting_worker(fault_run.pool))
        usleep(50);
    REQUIRE(was_injected || !fault_run.failure_count);

    fault_run.expected_error = 0;
    /* Renew the worker state, as a configuration reload would. That also resets the backoff between
     * attempts to start a thread. */
    if (was_injected && kind == FAULT_WORKER_START) {
        track_future(&fault_run, evo_pool_renew_state(fault_run.bridge, fault_run.pool));
        dispatch_loop(&fault_run);
    }
    if (was_injected)
        run_scenario(&fault_run, scenario);
    evo_bridge_free(fault_run.bridge);
    REQUIRE_EQ(evo_pool_free(fault_run.pool), 0);
    event_base_free(fault_run.base);
    wait_for_resource_release(baseline);
    return was_injected;
}

void run_with_each_fault(const char *name, void (*scenario)(struct fault_run *fault_run))
{
    int case_count = 0;
    for (int kind = 0; kind < FAULT_KIND_COUNT; kind++) {
        for (int call_number = 1, fault_reached = 1; fault_reached; call_number++) {
            fault_reached = 0;
            for (int persistent = 0; persistent <= fault_reached; persistent++) {
                begin_case("%s, with %s %d failing %s", name, get_fault_name(kind), call_number,
                           persistent ? "persistently" : "once");
                bool was_injected = run_with_fault(scenario, kind, call_number, persistent);
                case_count += was_injected;
                if (!persistent)
                    fault_reached = was_injected;
            }
        }
    }
    printf(" %d cases ... ", case_count);
    CHECK(case_count > 0);
}
