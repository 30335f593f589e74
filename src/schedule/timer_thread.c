#include "schedule/timer_thread.h"

#include "bridge/bridge.h"
#include "os/scheduling.h"
#include "os/thread.h"

/* An event_base opens an epoll descriptor, a timerfd and both ends of a pipe. */
enum { DESCRIPTORS_PER_BASE = 4 };

enum { DISPATCH_RETRY_DELAY_NS = 10000000 };

/* The EVO_GLOBAL_SHARED lock guards both variables. */
static evo_bridge *timer_bridge;
static size_t schedule_count;

static void free_bridge_and_base(evo_bridge *bridge)
{
    struct event_base *base = bridge->base;
    evo_bridge_free(bridge);
    event_base_free(base);
}

static void *run_timer_thread(void *arg)
{
    evo_bridge *bridge = arg;
    evo_thread_begin("evo-timer");
    /* This thread serves the whole process, so it uses the main thread's scheduling attributes.
     * If setting them fails, it keeps the inherited ones. */
    struct evo_scheduling main_scheduling = evo_scheduling_get_main();
    evo_scheduling_restore(&main_scheduling);
    evo_bridge_attach(bridge);
    evo_bridge_hold(bridge);
    /* event_base_dispatch() fails if the backend runs out of memory. Retry, because the
     * schedules still need the loop. */
    while (event_base_dispatch(bridge->base) < 0)
        nanosleep(&(struct timespec){.tv_nsec = DISPATCH_RETRY_DELAY_NS}, NULL);
    free_bridge_and_base(bridge);
    return NULL;
}

/* libevent exits the process if it cannot create the pipe of an event_base, so check first that
 * enough descriptors are available. */
static int check_descriptors_available(void)
{
    struct evo_wakefd test_descriptors[DESCRIPTORS_PER_BASE];
    int open_count = 0;
    int status = 0;
    while (open_count < DESCRIPTORS_PER_BASE &&
           !(status = evo_wakefd_open(&test_descriptors[open_count])))
        open_count++;
    while (open_count)
        evo_wakefd_close(&test_descriptors[--open_count]);
    return status;
}

static struct event_base *create_precise_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NOLOCK);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

static int start_timer_thread(void)
{
    int status = check_descriptors_available();
    struct event_base *base = status ? NULL : create_precise_base();
    if (!base)
        return status ? status : -ENOMEM;
    evo_bridge *bridge = evo_bridge_new_unowned(base);
    if (!bridge) {
        status = -errno;
        event_base_free(base);
        return status;
    }
    pthread_t thread;
    status = evo_thread_start(&thread, EVO_DEFAULT_STACK_SIZE, run_timer_thread, bridge);
    if (status) {
        free_bridge_and_base(bridge);
        return status;
    }
    pthread_detach(thread);
    timer_bridge = bridge;
    schedule_count = 0;
    return 0;
}

evo_bridge *evo_timer_thread_acquire(void)
{
    static unsigned generation;
    evo_global_lock(EVO_GLOBAL_SHARED);
    if (generation != evo_generation)
        timer_bridge = NULL;
    generation = evo_generation;
    int status = timer_bridge ? 0 : start_timer_thread();
    evo_bridge *bridge = timer_bridge;
    schedule_count++;
    evo_global_unlock(EVO_GLOBAL_SHARED);
    return status ? evo_fail_with_errno(status) : bridge;
}

void evo_timer_thread_release(void)
{
    evo_global_lock(EVO_GLOBAL_SHARED);
    if (--schedule_count == 0) {
        evo_bridge_release(timer_bridge);
        timer_bridge = NULL;
    }
    evo_global_unlock(EVO_GLOBAL_SHARED);
}
