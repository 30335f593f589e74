/* The arguments, environment and descriptors of a subprocess, and its result. */
#include "os/spawn.h"
#include "process/programs.h"
#include "support/proc.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_equal_to_string(evo_bytes bytes, const char *text)
{
    return bytes.length == strlen(text) && strcmp(bytes.data, text) == 0;
}

static bool has_stdout(evo_future *future, const char *text)
{
    evo_process_result *result = await_value(future);
    bool is_expected =
        is_equal_to_string(result->output, text) && result->exit_code == 0 && result->signal == 0;
    free(result);
    return is_expected;
}

static int take_result(evo_task *task, void *result)
{
    *(void **)result = evo_task_take_value(task);
    return evo_task_error(task);
}

static evo_process_result *get_error_result(evo_future *future, int expected_status)
{
    evo_process_result *result = NULL;
    CHECK_EQ(await_status(evo_recover_loop(future, take_result, &result)), expected_status);
    REQUIRE(result != NULL);
    return result;
}

static evo_process_result *run_failing_script(const char *script)
{
    return get_error_result(run_script(script, NULL), EVO_EPROGRAM);
}

PROCESS_TEST(arguments_are_not_interpreted_by_a_shell)
{
    const char *const *argv = ARGV("printf", "[%s]", "a b", "$HOME;*`id`", "", "né\n");
    CHECK(has_stdout(evo_process_run(fixture.bridge, fixture.pool, argv, NULL),
                     "[a b][$HOME;*`id`][][né\n]"));
}

PROCESS_TEST(a_nonzero_exit_code_is_an_error_with_a_result)
{
    evo_process_result *result = run_failing_script("printf out; printf why >&2; exit 3");
    CHECK(result->exit_code == 3 && result->signal == 0);
    CHECK(is_equal_to_string(result->output, "out") && is_equal_to_string(result->errors, "why"));
    free(result);
    CHECK_EQ(evo_finally(run_script("exit 1", NULL), NULL, NULL), 0);
    run_loop();
    CHECK(get_unobserved_failures().status == EVO_EPROGRAM &&
          strcmp(get_unobserved_failures().label, "sh") == 0);
}

PROCESS_TEST(a_failed_start_returns_its_errno)
{
    CHECK_EQ(await_status(evo_process_run(fixture.bridge, fixture.pool, ARGV("/no/such"), NULL)),
             -ENOENT);
    CHECK_EQ(await_status(evo_process_run(fixture.bridge, fixture.pool, ARGV("/dev/null"), NULL)),
             -EACCES);
    CHECK_EQ(await_status(evo_process_run(fixture.bridge, fixture.pool, ARGV("evo-missing"), NULL)),
             -ENOENT);
    CHECK_EQ(await_status(evo_process_run(fixture.bridge, fixture.pool, ARGV(""), NULL)), -ENOENT);
    CHECK_EQ(await_status(run_script("exit 127", NULL)), EVO_EPROGRAM);
}

PROCESS_TEST(the_command_is_copied_during_the_call)
{
    fixture.pool = create_busy_pool(2, EVO_REJECT_ABORT);
    char script[] = "read -r word; echo $word $WORD", variable[] = "WORD=b", input[] = "a";
    evo_future *with_explicit_environment = run_script(
        script, CONFIG(.input = input, .input_length = 1, .environment = ARGV(variable)));
    REQUIRE(setenv("WORD", "c", 1) == 0);
    evo_future *with_inherited_environment = run_script(script, NULL);
    REQUIRE(unsetenv("WORD") == 0);
    script[0] = variable[0] = input[0] = '#';
    gate_open(&fixture.gate);
    CHECK(has_stdout(with_explicit_environment, "a b\n") &&
          has_stdout(with_inherited_environment, "c\n"));
}

PROCESS_TEST(both_outputs_capture_arbitrary_bytes_up_to_max_output)
{
    static char input[1 << 20];
    uint64_t seed = harness_get_seed();
    for (size_t i = 0; i < sizeof input; i++)
        input[i] = (char)harness_get_random(&seed);
    for (int length_bits = 2; length_bits <= 20; length_bits += 2) {
        size_t length = 2 + (size_t)get_random_below(&seed, (1 << length_bits) - 1);
        bool uses_stderr = get_random_below(&seed, 2);
        const char *script = uses_stderr ? "cat >&2" : "cat";
        evo_process_config config = {.input = input, .input_length = length, .max_output = length};
        evo_process_result *result = await_value(run_script(script, &config));
        evo_bytes captured = uses_stderr ? result->errors : result->output;
        CHECK(captured.length == length && memcmp(captured.data, input, length) == 0 &&
              !captured.data[length]);
        CHECK(is_equal_to_string(uses_stderr ? result->output : result->errors, ""));
        free(result);
        config.max_output--;
        result = get_error_result(run_script(script, &config), -EFBIG);
        captured = uses_stderr ? result->errors : result->output;
        CHECK(captured.length == length - 1 && memcmp(captured.data, input, length - 1) == 0);
        free(result);
    }
}

PROCESS_TEST(stderr_is_delivered_when_stdout_exceeds_max_output)
{
    evo_process_config config = {.max_output = 7, .grace_ms = EVO_FOREVER};
    evo_process_result *result =
        get_error_result(run_script("echo usage >&2; exec yes", &config), -EFBIG);
    CHECK(is_equal_to_string(result->output, "y\ny\ny\ny") &&
          is_equal_to_string(result->errors, "usage\n"));
    CHECK_EQ(result->signal, SIGTERM);
    free(result);
}

PROCESS_TEST(timeout_ms_delivers_the_partial_output)
{
    /* On a slow machine the timeout can expire before the shell has written anything. */
    const char *script = "trap 'printf b; exit 5' TERM; printf a; printf e >&2; "
                         "while :; do sleep 0.01; done 2>/dev/null";
    evo_process_result *result = NULL;
    for (int64_t timeout_ms = 20; !result || !result->errors.length; timeout_ms *= 2) {
        REQUIRE(timeout_ms < 30000);
        free(result);
        evo_process_config config = {.timeout_ms = timeout_ms, .grace_ms = EVO_FOREVER};
        result = get_error_result(run_script(script, &config), EVO_ETIMEDOUT);
    }
    CHECK(is_equal_to_string(result->output, "ab") && is_equal_to_string(result->errors, "e"));
    CHECK_EQ(result->exit_code, 5);
    free(result);
    CHECK(has_stdout(run_script("printf a", CONFIG(.timeout_ms = ONE_HOUR_MS)), "a"));
}

/* Only a process in the session of a terminal can be stopped by SIGTTIN or SIGTTOU. */
PROCESS_TEST(a_program_leads_a_new_session_with_no_controlling_terminal)
{
    const char *script = "read -r pid name state parent group session tty rest </proc/$$/stat; "
                         "echo $((group - pid)) $((session - pid)) $tty";
    CHECK(has_stdout(run_script(script, NULL), "0 0 0\n"));
}

static int unblock_sigpipe(void **state, void *context)
{
    (void)state, (void)context;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    return -pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

PROCESS_TEST(input_may_be_unread_or_read_after_the_output_is_closed)
{
    static const char input[1 << 20];
    evo_process_config config = {.input = input, .input_length = sizeof input};
    void (*previous_handler)(int) = signal(SIGPIPE, SIG_DFL);
    fixture.pool = POOL(.worker_start = unblock_sigpipe);
    CHECK(has_stdout(run_script("exec <&-; echo ignored", &config), "ignored\n"));
    CHECK(has_stdout(run_script("exec >/dev/null 2>&1; test $(wc -c) -eq 1048576", &config), ""));
    signal(SIGPIPE, previous_handler);
}

PROCESS_TEST(no_signal_is_blocked_or_ignored)
{
    static const int signal_numbers[] = {SIGHUP, SIGPIPE, SIGTERM, SIGUSR1};
    for (int i = 0; i < COUNT_OF(signal_numbers); i++) {
        void (*previous_handler)(int) = signal(signal_numbers[i], SIG_IGN);
        char script[32];
        snprintf(script, sizeof script, "kill -%d $$", signal_numbers[i]);
        evo_process_result *result = run_failing_script(script);
        CHECK(result->signal == signal_numbers[i] && result->exit_code == -1);
        free(result);
        signal(signal_numbers[i], previous_handler);
    }
}

PROCESS_TEST(no_other_descriptor_is_inherited)
{
    enum { INHERITABLE_FD = 50 };
    REQUIRE(dup2(STDERR_FILENO, INHERITABLE_FD) == INHERITABLE_FD);
    char *argv[] = {"sh", "-c", "test ! -e /dev/fd/50", NULL};
    CHECK(has_stdout(run_script(argv[2], NULL), ""));

    /* The fallback for a libc with no closefrom action. */
    posix_spawn_file_actions_t actions;
    REQUIRE(posix_spawn_file_actions_init(&actions) == 0);
    CHECK_EQ(evo_spawn_close_each(&actions), 0);
    pid_t pid;
    int wait_status;
    REQUIRE(posix_spawnp(&pid, "sh", &actions, NULL, argv, (char *[]){NULL}) == 0);
    CHECK(waitpid(pid, &wait_status, 0) == pid && wait_status == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(INHERITABLE_FD);
}

PROCESS_TEST(a_daemon_may_have_closed_its_standard_descriptors)
{
    int saved_fds[EVO_STANDARD_STREAM_COUNT];
    for (int fd = 0; fd < EVO_STANDARD_STREAM_COUNT; fd++) {
        saved_fds[fd] = fcntl(fd, F_DUPFD_CLOEXEC, EVO_STANDARD_STREAM_COUNT);
        close(fd);
    }
    struct outcome run_outcome =
        await_outcome(run_script("cat; echo e >&2", CONFIG(.input = "i", .input_length = 1)));
    /* A worker's malloc() may briefly open a file in /proc as descriptor 0, and must not close a
     * descriptor that dup2() has restored. */
    unblock_and_free_pool(fixture.pool);
    for (int fd = 0; fd < EVO_STANDARD_STREAM_COUNT; fd++) {
        dup2(saved_fds[fd], fd);
        close(saved_fds[fd]);
    }
    evo_process_result *result = run_outcome.value;
    CHECK(result && is_equal_to_string(result->output, "i") &&
          is_equal_to_string(result->errors, "e\n"));
    free(result);
}

PROCESS_TEST(descriptor_exhaustion_fails_without_a_leak)
{
    /* A sanitizer may need descriptors to start a thread. */
    fixture.pool = POOL(.core_threads = 1, .prestart = true);
    CHECK_EQ(await_status(run_script("", NULL)), 0);
    struct rlimit original_limit;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &original_limit) == 0);
    uint64_t descriptor_mask = proc_get_descriptor_mask();
    int status = -EMFILE, failure_count = 0;
    for (rlim_t limit = 64 - (rlim_t)__builtin_clzll(descriptor_mask); status == -EMFILE; limit++) {
        REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, original_limit.rlim_max}) == 0);
        status = await_status(run_script("", NULL));
        REQUIRE(setrlimit(RLIMIT_NOFILE, &original_limit) == 0);
        failure_count += status < 0;
        CHECK_EQ(proc_get_descriptor_mask(), descriptor_mask);
    }
    CHECK(status == 0 && failure_count > 0);
}

PROCESS_TEST(a_lost_exit_code_is_reported_as_echild)
{
    signal(SIGCHLD, SIG_IGN);
    CHECK_EQ(await_status(run_script("exit 1", NULL)), -ECHILD);
    signal(SIGCHLD, SIG_DFL);
}

PROCESS_TEST(a_run_logs_its_invalid_arguments)
{
    CHECK(is_invalid_argument(evo_process_run(NULL, fixture.pool, ARGV("true"), NULL), "bridge"));
    CHECK(is_invalid_argument(evo_process_run(fixture.bridge, NULL, ARGV("true"), NULL),
                              "pool is NULL"));
    CHECK(is_invalid_argument(evo_process_run(fixture.bridge, fixture.pool, NULL, NULL),
                              "argv is NULL"));
    CHECK(is_invalid_argument(evo_process_run(fixture.bridge, fixture.pool, ARGV(NULL), NULL),
                              "argv[0] is NULL"));
    CHECK(is_invalid_argument(run_script("", CONFIG(.input_length = 1)),
                              "input is NULL, but input_length is 1"));
    CHECK(is_invalid_argument(run_script("", CONFIG(.grace_ms = -1)), "grace_ms is -1,"));
    CHECK(is_invalid_argument(run_script("", CONFIG(.timeout_ms = -1)), "timeout_ms is -1,"));
    CHECK(is_invalid_argument(run_script("", CONFIG(.reserved[4] = 1)), "reserved"));
    CHECK_EQ(await_status(run_script("", CONFIG(.input = "", .input_length = SIZE_MAX))), -ENOMEM);
}

PROCESS_TEST(a_fork_does_not_keep_the_input_of_a_program_open)
{
    static const char input[1 << 20];
    char barrier_path[] = "/tmp/evo-barrier-XXXXXX", script[128];
    REQUIRE(close(mkstemp(barrier_path)) == 0);
    snprintf(script, sizeof script, "echo >\"$1\"; while [ -e %s ]; do sleep 0.01; done; cat",
             barrier_path);
    struct outcome run_outcome;
    capture_outcome(&run_outcome,
                    run_script(script, CONFIG(.input = input, .input_length = sizeof input)));
    wait_for_fifo_write();
    int exit_pipe[2];
    REQUIRE(pipe(exit_pipe) == 0);
    pid_t forked_pid = fork();
    if (forked_pid == 0) {
        close(exit_pipe[1]);
        _exit((int)read(exit_pipe[0], script, 1));
    }
    REQUIRE(forked_pid > 0 && unlink(barrier_path) == 0);
    REQUIRE(await_completion(&run_outcome) == 0);
    CHECK_EQ(((evo_process_result *)run_outcome.value)->output.length, sizeof input);
    free(run_outcome.value);
    close(exit_pipe[0]);
    close(exit_pipe[1]);
    CHECK_EQ(waitpid(forked_pid, NULL, 0), forked_pid);
}

static int run_true(evo_task *task, void *unused)
{
    (void)unused;
    return evo_compose(task, run_script("true", NULL));
}

static evo_future *start_item(evo_bridge *bridge, size_t index, void *unused)
{
    (void)index;
    return evo_then_loop(evo_submit(bridge, fixture.pool, run_gated_task, &fixture.gate), run_true,
                         unused);
}

PROCESS_TEST(a_draining_pool_runs_the_programs_of_an_earlier_chain)
{
    struct outcome combined_outcome;
    capture_outcome(&combined_outcome, evo_for_each(fixture.bridge, 4, 1, start_item, NULL));
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    CHECK_EQ(
        evo_pool_shutdown_async(fixture.bridge, fixture.pool, ONE_HOUR_MS, ONE_HOUR_MS, NULL, NULL),
        0);
    gate_open(&fixture.gate);
    CHECK_EQ(await_completion(&combined_outcome), 0);
    run_loop();
}
