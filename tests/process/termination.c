/* Early termination of a subprocess and its descendants. */
#include "os/spawn.h"
#include "process/programs.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

/* Script fragments that open the FIFO, and write a byte to it to notify the test. */
#define OPEN_FIFO "exec 3>\"$1\"; "
#define NOTIFY_READY "echo >&3; "
/* Longer than the test timeout, but finite in case a failed test leaks the process. */
#define LONG_SLEEP "sleep 300"

static int final_status;

static void record_final_status(int status, void *unused)
{
    (void)unused;
    CHECK(!has_children());
    final_status = status;
}

static evo_future *seal_and_wait_until_ready(evo_future *future)
{
    final_status = 1;
    CHECK_EQ(evo_finally(future, record_final_status, NULL), 0);
    wait_for_fifo_write();
    return future;
}

static void cancel_and_check_status(evo_future *future)
{
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    run_loop();
    CHECK_EQ(final_status, EVO_ECANCELED);
}

PROCESS_TEST(cancellation_terminates_the_program_and_its_descendants)
{
    const char *script = OPEN_FIFO LONG_SLEEP " | (" NOTIFY_READY "exec " LONG_SLEEP ")";
    cancel_and_check_status(
        seal_and_wait_until_ready(run_script(script, CONFIG(.grace_ms = EVO_FOREVER))));
    wait_for_fifo_close();
}

PROCESS_TEST(a_program_may_write_output_during_the_grace_period)
{
    const char *script =
        OPEN_FIFO "trap 'head -c 500000 /dev/zero && echo >&3; exit 0' TERM; " NOTIFY_READY
                  "while :; do sleep 0.01; done";
    cancel_and_check_status(
        seal_and_wait_until_ready(run_script(script, CONFIG(.grace_ms = EVO_FOREVER))));
    wait_for_fifo_write();
}

PROCESS_TEST(a_descendant_gets_the_grace_period_after_its_parent_has_exited)
{
    /* The handler writes to the FIFO only after the parent shell has been reaped. */
    const char *script = OPEN_FIFO
        "(trap 'while kill -0 $$; do sleep 0.01; done; echo >&3; exit' TERM; " NOTIFY_READY
        "while :; do sleep 0.01; done) >/dev/null 2>&1; true";
    cancel_and_check_status(
        seal_and_wait_until_ready(run_script(script, CONFIG(.grace_ms = EVO_FOREVER))));
    wait_for_fifo_write();
    wait_for_fifo_close();
}

PROCESS_TEST(a_stopped_program_is_continued_to_handle_sigterm)
{
    const char *script =
        OPEN_FIFO "trap 'echo >&3; exit' TERM; "
                  "(until grep -q '^State:.T' /proc/$$/status; do sleep 0.01; done; " NOTIFY_READY
                  ") & kill -STOP $$; wait";
    cancel_and_check_status(
        seal_and_wait_until_ready(run_script(script, CONFIG(.grace_ms = EVO_FOREVER))));
    wait_for_fifo_write();
}

PROCESS_TEST(an_unreaped_zombie_does_not_count_as_a_running_group_member)
{
    pid_t pid;
    char *argv[] = {"sleep", "300", NULL};
    const int streams[] = {STDERR_FILENO, STDERR_FILENO, STDERR_FILENO};
    REQUIRE(evo_spawn(&pid, argv, (char *[]){NULL}, streams) == 0);
    CHECK(evo_is_process_group_running(pid));
    siginfo_t info;
    REQUIRE(kill(pid, SIGKILL) == 0 && waitid(P_PID, (id_t)pid, &info, WEXITED | WNOWAIT) == 0);
    CHECK(!evo_is_process_group_running(pid));
    CHECK_EQ(waitpid(pid, NULL, 0), pid);
}

PROCESS_TEST(a_process_that_ignores_sigterm_is_killed)
{
    static const char *const scripts[] = {
        OPEN_FIFO "trap '' TERM; " NOTIFY_READY LONG_SLEEP,
        OPEN_FIFO "trap '' TERM; exec >&- 2>&-; " NOTIFY_READY LONG_SLEEP,
        OPEN_FIFO "(trap '' TERM; exec >&- 2>&-; " NOTIFY_READY LONG_SLEEP ") & wait",
        OPEN_FIFO "(trap '' TERM; " NOTIFY_READY LONG_SLEEP ") & exit 0",
    };
    for (int i = 0; i < COUNT_OF(scripts); i++) {
        cancel_and_check_status(
            seal_and_wait_until_ready(run_script(scripts[i], CONFIG(.grace_ms = 1))));
        wait_for_fifo_close();
    }
}

PROCESS_TEST(exceeding_max_output_terminates_the_program)
{
    CHECK_EQ(await_status(run_script("yes", NULL)), -EFBIG);
    CHECK_EQ(await_status(run_script("trap '' TERM; yes >&2", CONFIG(.grace_ms = 1))), -EFBIG);
}

PROCESS_TEST(a_timeout_terminates_the_program)
{
    evo_future *future = run_script(OPEN_FIFO NOTIFY_READY "exec " LONG_SLEEP, NULL);
    wait_for_fifo_write();
    CHECK_EQ(evo_finally(evo_timeout(future, 1), record_final_status, NULL), 0);
    run_loop();
    CHECK_EQ(final_status, EVO_ETIMEDOUT);
}

PROCESS_TEST(closing_the_scope_terminates_the_program)
{
    evo_scope *scope = evo_scope_new(fixture.bridge);
    seal_and_wait_until_ready(
        evo_in_scope(run_script(OPEN_FIFO NOTIFY_READY "exec " LONG_SLEEP, NULL), scope));
    CHECK_EQ(evo_scope_close(scope, NULL, NULL), 0);
    run_loop();
    CHECK_EQ(final_status, EVO_ECANCELED);
}

PROCESS_TEST(freeing_the_bridge_terminates_the_program)
{
    seal_and_wait_until_ready(run_script(OPEN_FIFO NOTIFY_READY "exec " LONG_SLEEP, NULL));
    free_bridge();
    CHECK_EQ(final_status, EVO_ECANCELED);
}

PROCESS_TEST(a_program_that_misses_its_queue_deadline_never_starts)
{
    fixture.pool = create_busy_pool(1, EVO_REJECT_ABORT);
    CHECK_EQ(await_status(evo_queue_deadline(run_script(LONG_SLEEP, NULL), 1)), EVO_ETIMEDOUT);
}

PROCESS_TEST(cancellation_at_any_time_leaks_no_child)
{
    uint64_t seed = harness_get_seed();
    for (int iteration = 0; iteration < 50; iteration++) {
        struct outcome outcomes[4];
        evo_future *futures[COUNT_OF(outcomes)];
        for (int i = 0; i < COUNT_OF(outcomes); i++)
            futures[i] = capture_status(&outcomes[i], run_script("echo a; exit 1", NULL));
        for (int i = 0; i < COUNT_OF(outcomes); i++) {
            sleep_ms(get_random_below(&seed, 2));
            evo_cancel(futures[i]);
        }
        run_loop();
        for (int i = 0; i < COUNT_OF(outcomes); i++)
            CHECK(outcomes[i].status == EVO_EPROGRAM || outcomes[i].status == EVO_ECANCELED);
        CHECK(!has_children());
    }
}

PROCESS_TEST(a_process_outside_the_group_does_not_extend_the_grace_period)
{
    /* The process in the new session holds the output pipes until the library closes them.
     * `exec` is required: dash blocks signals before vfork(), so a child that it starts during the
     * cancellation could miss SIGTERM. */
    const char *script = OPEN_FIFO "setsid sh -c '" NOTIFY_READY
                                   "while echo; do sleep 0.01; done' & exec " LONG_SLEEP;
    cancel_and_check_status(
        seal_and_wait_until_ready(run_script(script, CONFIG(.grace_ms = EVO_FOREVER))));
    wait_for_fifo_close();
}
