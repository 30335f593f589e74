/* Creating a bridge for an event_base that another thread is dispatching.
 *
 * The test supplies libevent's lock callbacks. Whenever evo_bridge_new() unlocks the event_base,
 * its thread blocks until the loop has run every active event, which is the worst interleaving. */
#include "support/fixture.h"

#include <event2/thread.h>
#include <stdlib.h>

static struct event_base *base;
static _Thread_local bool should_wait_after_unlock;
static int wait_count;

static void on_barrier(evutil_socket_t fd, short events, void *gate)
{
    (void)fd, (void)events;
    gate_open(gate);
}

/* Returns once the loop has run the events that were active at the time of the call. */
static void wait_for_active_events(void)
{
    static struct gate barrier = GATE_CLOSED;
    REQUIRE(event_base_once(base, -1, EV_TIMEOUT, on_barrier, &barrier, NULL) == 0);
    gate_pass(&barrier);
    gate_close(&barrier);
}

static void *create_mutex(unsigned lock_type)
{
    (void)lock_type;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_t *mutex = malloc(sizeof(pthread_mutex_t));
    REQUIRE(mutex && pthread_mutex_init(mutex, &attributes) == 0);
    pthread_mutexattr_destroy(&attributes);
    return mutex;
}

static void free_mutex(void *mutex, unsigned lock_type)
{
    (void)lock_type;
    pthread_mutex_destroy(mutex);
    free(mutex);
}

static int lock_mutex(unsigned mode, void *mutex)
{
    return mode & EVTHREAD_TRY ? pthread_mutex_trylock(mutex) : pthread_mutex_lock(mutex);
}

static int unlock_mutex(unsigned mode, void *mutex)
{
    (void)mode;
    int error = pthread_mutex_unlock(mutex);
    if (should_wait_after_unlock) {
        should_wait_after_unlock = false;
        wait_for_active_events();
        wait_count++;
        should_wait_after_unlock = true;
    }
    return error;
}

static unsigned long get_thread_id(void)
{
    static _Thread_local char thread_marker;
    return (unsigned long)(uintptr_t)&thread_marker;
}

static void *dispatch_until_break(void *unused)
{
    CHECK_EQ(event_base_loop(base, EVLOOP_NO_EXIT_ON_EMPTY), 0);
    return unused;
}

static void break_loop(int status, void *unused)
{
    (void)unused;
    CHECK_EQ(status, 0);
    event_base_loopbreak(base);
}

static void offload_from_loop(int status, void *bridge)
{
    CHECK_EQ(status, 0);
    REQUIRE(evo_offload(bridge, fixture.pool, run_no_op, break_loop, NULL) == 0);
}

POOL_TEST(a_bridge_created_for_a_running_base_belongs_to_the_dispatching_thread)
{
    const struct evthread_lock_callbacks callbacks = {
        .lock_api_version = EVTHREAD_LOCK_API_VERSION,
        .supported_locktypes = EVTHREAD_LOCKTYPE_RECURSIVE,
        .alloc = create_mutex,
        .free = free_mutex,
        .lock = lock_mutex,
        .unlock = unlock_mutex,
    };
    REQUIRE(evthread_set_lock_callbacks(&callbacks) == 0);
    evthread_set_id_callback(get_thread_id);
    fixture.pool = POOL(.core_threads = 1);
    base = event_base_new();
    pthread_t loop_thread = thread_start(dispatch_until_break, NULL);
    wait_for_active_events();

    should_wait_after_unlock = true;
    evo_bridge *bridge = evo_bridge_new(base);
    should_wait_after_unlock = false;
    REQUIRE(bridge != NULL);
    CHECK(wait_count > 0);
    CHECK(!evo_on_loop_thread());
    CHECK_EQ(evo_bridge_check(bridge), EVO_ETHREAD);

    CHECK_EQ(evo_post(bridge, offload_from_loop, bridge), 0);
    thread_join(loop_thread);
    evo_bridge_free(bridge);
    event_base_free(base);
}
