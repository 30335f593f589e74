#include "support/fixture.h"
#include "support/proc.h"

#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

/* A joined thread of an earlier test can still be listed in /proc, and a listing that overlaps its
 * removal can omit another thread. So these tests wait for each count. */
POOL_TEST(thread_names_are_the_pool_name_and_a_number)
{
    block_workers(POOL(.name = "disk", .core_threads = 3), 3);
    AWAIT(proc_count_threads("disk-1\n") == 1);
    AWAIT(proc_count_threads("disk-2\n") == 1);
    AWAIT(proc_count_threads("disk-3\n") == 1);
}

POOL_TEST(a_long_thread_name_keeps_its_number)
{
    block_workers(POOL(.name = "thumbnail-renderer", .core_threads = 10), 10);
    AWAIT(proc_count_threads("thumbnail-ren-9\n") == 1);
    AWAIT(proc_count_threads("thumbnail-re-10\n") == 1);
}

POOL_TEST(a_thread_name_is_not_truncated_inside_a_utf8_character)
{
    block_workers(POOL(.name = "éééééééééé", .core_threads = 1), 1);
    AWAIT(proc_count_threads("éééééé-1\n") == 1);
}

/* The attributes that a thread reads for itself. */
struct thread_attributes {
    size_t stack_size;
    int nice;
    cpu_set_t cpus;
    sigset_t blocked_signals;
};

static int read_thread_attributes(evo_task *task, void *arg)
{
    (void)task;
    struct thread_attributes *actual = arg;
    pthread_attr_t attributes;
    REQUIRE(pthread_getattr_np(pthread_self(), &attributes) == 0);
    pthread_attr_getstacksize(&attributes, &actual->stack_size);
    pthread_attr_destroy(&attributes);
    actual->nice = getpriority(PRIO_PROCESS, (id_t)gettid());
    REQUIRE(sched_getaffinity(0, sizeof actual->cpus, &actual->cpus) == 0);
    return -pthread_sigmask(SIG_SETMASK, NULL, &actual->blocked_signals);
}

static struct thread_attributes get_thread_attributes(evo_pool *pool)
{
    struct thread_attributes actual;
    REQUIRE((pool ? run_on_pool(pool, read_thread_attributes, &actual)
                  : read_thread_attributes(NULL, &actual)) == 0);
    return actual;
}

/* Regression case from another library: libuv issue 1507. */
POOL_TEST(worker_stack_size_is_independent_of_the_platform_default)
{
    CHECK(get_thread_attributes(POOL(0)).stack_size >= (sizeof(void *) > 4 ? 8 << 20 : 1 << 20));
    CHECK(get_thread_attributes(POOL(.stack_size = (16 << 20) + 1)).stack_size >= 16 << 20);
    CHECK(get_thread_attributes(POOL(.stack_size = 64 << 10)).stack_size >= 64 << 10);
}

static int fill_stack_and_thread_locals(evo_task *task, void *unused)
{
    static _Thread_local volatile char scratch[1 << 20];
    volatile char frame[200 << 10];
    for (size_t i = sizeof frame; i-- > 0;)
        frame[i] = scratch[i];
    return run_no_op(task, unused);
}

POOL_TEST(thread_local_storage_does_not_reduce_the_stack_size)
{
    CHECK_EQ(run_on_pool(POOL(.stack_size = 256 << 10), fill_stack_and_thread_locals, NULL), 0);
}

/* Regression case from another project: uWSGI issue 2599. */
POOL_TEST(workers_block_asynchronous_signals_but_not_faults_or_the_profiler)
{
    const int asynchronous_signals[] = {SIGINT,  SIGTERM, SIGHUP,  SIGCHLD,
                                        SIGPIPE, SIGALRM, SIGUSR1, SIGRTMIN};
    const int unblocked_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF};
    sigset_t blocked_signals = get_thread_attributes(POOL(0)).blocked_signals;
    for (int i = 0; i < COUNT_OF(asynchronous_signals); i++)
        CHECK_EQ(sigismember(&blocked_signals, asynchronous_signals[i]), 1);
    for (int i = 0; i < COUNT_OF(unblocked_signals); i++)
        CHECK_EQ(sigismember(&blocked_signals, unblocked_signals[i]), 0);

    sigset_t caller_signals = get_thread_attributes(NULL).blocked_signals;
    CHECK_EQ(sigismember(&caller_signals, SIGTERM), 0);
}

ONLY_IF(EVO_LINUX_EXTRAS, nice_applies_only_to_workers)
POOL_TEST(nice_applies_only_to_workers)
{
    int caller_nice = get_thread_attributes(NULL).nice;
    CHECK_EQ(get_thread_attributes(POOL(.nice = 3)).nice, caller_nice < 16 ? caller_nice + 3 : 19);
    CHECK_EQ(get_thread_attributes(POOL(.nice = 39)).nice, 19);
    CHECK_EQ(get_thread_attributes(NULL).nice, caller_nice);
}

ONLY_IF(EVO_LINUX_EXTRAS, workers_are_pinned_to_the_listed_cpus)
POOL_TEST(workers_are_pinned_to_the_listed_cpus)
{
    int cpu = sched_getcpu();
    cpu_set_t cpus = get_thread_attributes(POOL(.cpus = &cpu, .cpus_length = 1)).cpus;
    CHECK(CPU_COUNT(&cpus) == 1 && CPU_ISSET(cpu, &cpus));
}

struct nested_submit {
    evo_pool *pool;
    struct thread_attributes actual;
};

static int start_worker_from_task(evo_task *task, void *arg)
{
    (void)task;
    struct nested_submit *nested_submit = arg;
    nested_submit->actual = get_thread_attributes(nested_submit->pool);
    return 0;
}

ONLY_IF(EVO_LINUX_EXTRAS, a_worker_started_by_a_task_does_not_inherit_the_cpus_and_nice_of_its_pool)
POOL_TEST(a_worker_started_by_a_task_does_not_inherit_the_cpus_and_nice_of_its_pool)
{
    int cpu = sched_getcpu();
    struct thread_attributes caller = get_thread_attributes(NULL);
    struct nested_submit nested_submit = {.pool = POOL(0)};
    evo_pool *pinned_pool = POOL(.cpus = &cpu, .cpus_length = 1, .nice = 5);
    CHECK_EQ(run_on_pool(pinned_pool, start_worker_from_task, &nested_submit), 0);
    CHECK(CPU_EQUAL(&nested_submit.actual.cpus, &caller.cpus));
    CHECK_EQ(nested_submit.actual.nice, caller.nice);
    unblock_and_free_pool(pinned_pool);
    AWAIT(proc_count_threads("evo-spawner") == 0);
}

static int grow_own_pool(evo_task *task, void *arg)
{
    (void)task;
    struct nested_submit *nested_submit = arg;
    CHECK_EQ(evo_execute(nested_submit->pool, read_thread_attributes, &nested_submit->actual), 0);
    AWAIT(get_pool_stats(nested_submit->pool).succeeded == 1);
    return 0;
}

ONLY_IF(EVO_LINUX_EXTRAS, nice_does_not_accumulate_when_a_worker_starts_another)
POOL_TEST(nice_does_not_accumulate_when_a_worker_starts_another)
{
    int caller_nice = get_thread_attributes(NULL).nice;
    struct nested_submit nested_submit = {.pool = POOL(.nice = 1)};
    CHECK_EQ(run_on_pool(nested_submit.pool, grow_own_pool, &nested_submit), 0);
    unblock_and_free_pool(nested_submit.pool);
    CHECK_EQ(nested_submit.actual.nice, caller_nice < 19 ? caller_nice + 1 : 19);
}

POOL_TEST(prestart_starts_the_core_threads_immediately)
{
    evo_pool *pool = POOL(.name = "early", .core_threads = 3, .max_threads = 5, .prestart = true);
    CHECK_EQ(get_pool_stats(pool).threads, 3);
    AWAIT(proc_count_threads("early-") == 3);
}

static evo_pool *create_pool_at_max_threads(int64_t keepalive_ms, bool core_timeout)
{
    evo_pool *pool = POOL(.name = "idler", .core_threads = 2, .max_threads = 5, .grow_first = true,
                          .keepalive_ms = keepalive_ms, .core_timeout = core_timeout);
    block_workers(pool, 5);
    return pool;
}

POOL_TEST(extra_threads_exit_after_the_keepalive_and_core_threads_stay)
{
    evo_pool *pool = create_pool_at_max_threads(20, false);
    int64_t start_ns = get_time_ns();
    drain_gate(pool);
    AWAIT(get_pool_stats(pool).threads < 5);
    CHECK(get_elapsed_ms(start_ns) >= 20);
    AWAIT(get_pool_stats(pool).threads == 2 && proc_count_threads("idler-") == 2);
    sleep_ms(40);
    CHECK_EQ(get_pool_stats(pool).threads, 2);
    CHECK_EQ(get_pool_stats(pool).peak_threads, 5);
}

POOL_TEST(core_timeout_lets_every_thread_exit_and_the_pool_still_works)
{
    evo_pool *pool = create_pool_at_max_threads(1, true);
    drain_gate(pool);
    AWAIT(get_pool_stats(pool).threads == 0 && proc_count_threads("idler-") == 0);
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
}

POOL_TEST(a_light_load_does_not_keep_extra_threads_alive)
{
    evo_pool *pool = create_pool_at_max_threads(20, false);
    drain_gate(pool);
    AWAIT(run_on_pool(pool, run_no_op, NULL) == 0 && get_pool_stats(pool).threads == 2);
}

POOL_TEST(a_task_submitted_while_a_thread_exits_still_runs)
{
    evo_pool *pool = POOL(.max_threads = 1, .keepalive_ms = 1);
    for (int i = 0; i < 200; i++) {
        CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
        usleep((useconds_t)(900 + 2 * i));
    }
}

static int check_first_task_on_thread(evo_task *task, void *run_count)
{
    static _Thread_local int thread_task_count;
    CHECK_EQ(++thread_task_count, 1);
    return count_work(task, run_count);
}

POOL_TEST(thread_per_task_starts_a_new_thread_for_every_task_including_queued_tasks)
{
    evo_pool *pool = POOL(.max_threads = 2, .thread_per_task = true);
    atomic_int run_count = 0;
    for (int i = 0; i < 50; i++)
        CHECK_EQ(evo_execute(pool, check_first_task_on_thread, &run_count), 0);
    AWAIT(run_count == 50 && get_pool_stats(pool).threads == 0);
}
