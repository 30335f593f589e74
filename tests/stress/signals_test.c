/* Sends frequent signals whose handler is installed without SA_RESTART. */
#include "stress/faults.h"
#include "stress/workload.h"
#include "support/gate.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

enum { WAIT_MS = 10 };

static atomic_int handled_signal_count, worker_signal_count;
static atomic_bool sender_should_stop;
static pthread_t sender_thread, main_thread;

static void count_signal(int signal_number)
{
    (void)signal_number;
    ADD_RELAXED(handled_signal_count, 1);
    ADD_RELAXED(worker_signal_count, is_environment_worker());
}

static void *send_signals(void *arg)
{
    (void)arg;
    while (!LOAD_RELAXED(sender_should_stop)) {
        kill(getpid(), SIGUSR1);
        pthread_kill(main_thread, SIGUSR1);
        usleep(50);
    }
    return NULL;
}

static void start_signal_sender(void)
{
    REQUIRE_EQ(sigaction(SIGUSR1, &((struct sigaction){.sa_handler = count_signal}), NULL), 0);
    handled_signal_count = 0;
    sender_should_stop = false;
    main_thread = pthread_self();
    sender_thread = start_thread_or_abort(send_signals, NULL);
    wait_for_count(&handled_signal_count, 1);
}

static void stop_signal_sender(void)
{
    sender_should_stop = true;
    pthread_join(sender_thread, NULL);
    CHECK_EQ(worker_signal_count, 0);
}

static void signal_clients(struct workload *workload)
{
    for (int i = 0; i < 8 * CLIENT_COUNT; i++) {
        REQUIRE_EQ(pthread_kill(workload->clients[i % CLIENT_COUNT].thread, SIGUSR1), 0);
        delay_randomly(&workload->rng_state);
    }
}

TEST(frequent_signals_lose_no_task_and_are_not_delivered_to_workers)
{
    struct workload_totals totals = {0};
    int64_t workload_count = get_env_integer("EVO_TEST_ROUNDS", 4);
    start_signal_sender();
    for (uint64_t seed = harness_get_seed(); workload_count > 0; seed++, workload_count--) {
        begin_case("EVO_TEST_SEED=%" PRIu64 " tests/stress/test_stress %s", seed, __func__);
        workload_run(seed, 25, signal_clients, &totals);
    }
    stop_signal_sender();
    CHECK(totals.task_count > 0);
}

static void check_wait_duration(int64_t *start_ns)
{
    CHECK(get_time_ns() - *start_ns >= WAIT_MS * NS_PER_MS);
    *start_ns = get_time_ns();
}

static int wait_inside_task(evo_task *task, void *fd)
{
    int64_t start_ns = get_time_ns();
    CHECK_EQ(evo_task_sleep(task, WAIT_MS), 0);
    check_wait_duration(&start_ns);
    CHECK_EQ(evo_task_wait_fd(task, *(int *)fd, POLLIN, WAIT_MS), EVO_ETIMEDOUT);
    check_wait_duration(&start_ns);
    return 0;
}

TEST(signals_neither_shorten_timeouts_nor_prevent_their_expiry)
{
    struct gate gate = GATE_CLOSED;
    int pipe_fds[2];
    REQUIRE_EQ(pipe(pipe_fds), 0);
    evo_pool *pool = evo_pool_new(NULL);
    evo_job *gated_job = evo_job_new(run_gated_task, &gate);
    evo_job *waiting_job = evo_job_new(wait_inside_task, &pipe_fds[0]);
    REQUIRE_EQ(evo_job_submit(gated_job, pool), 0);
    REQUIRE_EQ(evo_pool_shutdown(pool), 0);

    begin_case("%s", __func__);
    start_signal_sender();
    int64_t start_ns = get_time_ns();
    CHECK_EQ(evo_job_get_within(gated_job, WAIT_MS), EVO_EPENDING);
    check_wait_duration(&start_ns);
    CHECK_EQ(evo_pool_await_termination(pool, WAIT_MS), EVO_ETIMEDOUT);
    check_wait_duration(&start_ns);
    CHECK_EQ(evo_job_run(waiting_job), 0);
    gate_open(&gate);
    CHECK_EQ(evo_job_get(gated_job), 0);
    CHECK_EQ(evo_pool_free(pool), 0);
    stop_signal_sender();

    evo_job_free(gated_job);
    evo_job_free(waiting_job);
    close(pipe_fds[0]);
    close(pipe_fds[1]);
}
