/* The label and the context pointer of evo_begin(). */
#include "future/nesting.h"
#include "support/proc.h"

#include <evoffload/dns.h>
#include <evoffload/fs.h>
#include <evoffload/process.h>
#include <stdio.h>

#define BEGIN(...) evo_begin(fixture.bridge, &(evo_chain_config){__VA_ARGS__})

struct context_sample {
    char label[EVO_NAME_SIZE];
    void *context;
};

static void sample_context(void *arg)
{
    struct context_sample *sample = arg;
    const char *label = evo_get_chain_label();
    (void)snprintf(sample->label, sizeof sample->label, "%s", label ? label : "(none)");
    sample->context = evo_get_chain_context();
}

#define CHECK_SAMPLE(sample, expected_label, expected_context)                                     \
    (CHECK(strcmp((sample).label, expected_label) == 0),                                           \
     CHECK((sample).context == (expected_context)))

static int sample_in_stage(evo_task *task, void *sample)
{
    (void)task;
    sample_context(sample);
    return 0;
}

static void sample_in_final_callback(int status, void *sample)
{
    (void)status;
    sample_context(sample);
}

LOOP_TEST(every_nested_stage_reads_the_label_and_context_of_its_chain)
{
    for (enum nesting nesting = 0; nesting < NESTING_COUNT; nesting++) {
        struct token token = {0};
        struct context_sample samples[4] = {0};
        struct nested_task nested_task = {nesting, fixture.pool, sample_in_stage, &samples[0],
                                          false};
        char label[] = "login";
        evo_future *future =
            BEGIN(.label = label, .context = &token, .destroy_context = token_destroy);
        label[0] = '\0';
        future = evo_then_pool(future, fixture.pool, sample_in_stage, &samples[1]);
        future = evo_timeout(add_nested_task(future, &nested_task), ONE_HOUR_MS);
        evo_finally(evo_then_loop(future, sample_in_stage, &samples[2]), sample_in_final_callback,
                    &samples[3]);
        run_loop();
        for (int i = 0; i < COUNT_OF(samples); i++)
            CHECK_SAMPLE(samples[i], "login", &token);
        CHECK(token.destroy_count == 1 && is_current_thread(token.destroy_thread));
        CHECK(!evo_get_chain_label() && !evo_get_chain_context());
    }
}

static void submit_from_final_callback(int status, void *sample)
{
    (void)status;
    evo_finally(evo_submit(fixture.bridge, fixture.pool, sample_in_stage, sample), NULL, NULL);
}

LOOP_TEST(a_chain_started_by_a_final_callback_has_no_context_on_the_same_worker)
{
    struct context_sample sample = {0};
    fixture.pool = POOL(.core_threads = 1);
    evo_future *future = BEGIN(.label = "first", .context = &sample);
    evo_finally(evo_then_pool(future, fixture.pool, run_no_op, NULL), submit_from_final_callback,
                &sample);
    run_loop();
    CHECK_SAMPLE(sample, "(none)", NULL);
}

static struct context_sample child_samples[2];

static int start_detached_children(evo_task *task, void *child_context)
{
    (void)task;
    evo_future *future =
        evo_then_pool(BEGIN(.label = "child"), fixture.pool, run_gated_task, &fixture.gate);
    evo_finally(future, sample_in_final_callback, &child_samples[0]);
    return evo_finally(BEGIN(.context = child_context), sample_in_final_callback,
                       &child_samples[1]);
}

LOOP_TEST(a_detached_chain_inherits_unset_fields_and_delays_destroy_context)
{
    struct token token = {0};
    struct spy completion = {0};
    evo_future *future =
        BEGIN(.label = "parent", .context = &token, .destroy_context = token_destroy);
    seal_with_spy(evo_then_loop(future, start_detached_children, &completion), &completion);
    RUN_LOOP_UNTIL(completion.completion_count == 1);
    CHECK_EQ(token.destroy_count, 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_SAMPLE(child_samples[0], "child", &token);
    CHECK_SAMPLE(child_samples[1], "parent", &completion);
    CHECK_EQ(token.destroy_count, 1);
}

static struct context_sample before_sample, after_sample, full_sample, error_sample;

static void sample_before_task(evo_task *task, void *arg, void *pool_context)
{
    (void)task, (void)arg, (void)pool_context;
    sample_context(&before_sample);
}

static void sample_after_task(evo_task *task, int status, void *arg, void *pool_context)
{
    (void)task, (void)status, (void)arg, (void)pool_context;
    sample_context(&after_sample);
}

static evo_rejection sample_on_full(evo_pool *pool, void *arg, void *pool_context)
{
    (void)pool, (void)arg, (void)pool_context;
    sample_context(&full_sample);
    return EVO_REJECT_ABORT;
}

static void sample_on_error(int status, const char *label, void *arg, void *pool_context)
{
    (void)status, (void)label, (void)arg, (void)pool_context;
    sample_context(&error_sample);
}

LOOP_TEST(pool_hooks_read_the_context_of_the_task_that_they_are_called_for)
{
    int first_request = 0;
    int second_request = 0;
    evo_pool *pool = evo_pool_new(&(evo_pool_config){.core_threads = 1,
                                                     .queue_capacity = EVO_QUEUE_NONE,
                                                     .before_task = sample_before_task,
                                                     .after_task = sample_after_task,
                                                     .on_full = sample_on_full,
                                                     .on_error = sample_on_error});
    REQUIRE(pool);
    evo_future *running = evo_then_pool(BEGIN(.label = "running", .context = &first_request), pool,
                                        run_gated_task, &fixture.gate);
    evo_finally(evo_then_pool(BEGIN(.label = "rejected", .context = &second_request), pool,
                              run_no_op, NULL),
                NULL, NULL);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(running), 0);
    CHECK_SAMPLE(before_sample, "running", &first_request);
    CHECK_SAMPLE(after_sample, "running", &first_request);
    CHECK_SAMPLE(full_sample, "rejected", &second_request);
    CHECK_SAMPLE(error_sample, "rejected", &second_request);
    CHECK_EQ(evo_pool_free(pool), 0);
}

enum ready_made_call { CALL_STAT, CALL_MKDIR, CALL_LOOKUP, CALL_PROCESS, CALL_COUNT };

static int compose_ready_made_call(evo_task *task, void *arg)
{
    evo_bridge *bridge = evo_task_bridge(task);
    switch (*(enum ready_made_call *)arg) {
    case CALL_STAT:
        return evo_compose(task, evo_fs_stat(bridge, fixture.pool, "/"));
    case CALL_MKDIR: /* Fails with -EEXIST, after passing through the path's queue. */
        return evo_compose(task, evo_fs_mkdir(bridge, fixture.pool, "/", 0700));
    case CALL_LOOKUP:
        return evo_compose(task,
                           evo_dns_getaddrinfo(bridge, fixture.pool, "localhost", NULL, NULL));
    default:
        return evo_compose(
            task, evo_process_run(bridge, fixture.pool, (const char *[]){"true", NULL}, NULL));
    }
}

LOOP_TEST(file_calls_lookups_and_subprocesses_inherit_the_context)
{
    fixture.pool = POOL(.before_task = sample_before_task);
    for (enum ready_made_call call = 0; call < CALL_COUNT; call++) {
        struct token token = {0};
        before_sample = (struct context_sample){0};
        evo_future *future =
            BEGIN(.label = "request", .context = &token, .destroy_context = token_destroy);
        run_chain(evo_then_loop(future, compose_ready_made_call, &call));
        CHECK_SAMPLE(before_sample, "request", &token);
        CHECK(token.destroy_count == 1 && is_current_thread(token.destroy_thread));
    }
}

static int wait_for_cancellation(evo_task *task, void *sample)
{
    evo_task_on_cancel(task, sample_context, sample);
    gate_pass(&fixture.gate);
    return 0;
}

LOOP_TEST(a_cancellation_callback_reads_the_context_of_the_cancelled_task)
{
    struct context_sample sample = {0};
    evo_future *future = BEGIN(.label = "query", .context = &sample);
    future = evo_then_pool(future, fixture.pool, wait_for_cancellation, &sample);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    CHECK_SAMPLE(sample, "query", &sample);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(future), 0);
}

static void sample_in_log_callback(const char *line, void *sample)
{
    (void)line;
    sample_context(sample);
}

static int log_one_line(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    evo_log("a line from a stage");
    return 0;
}

LOOP_TEST(the_log_callback_reads_the_context_of_the_stage_that_logs)
{
    struct context_sample sample = {0};
    evo_set_log(sample_in_log_callback, &sample);
    evo_future *future = BEGIN(.label = "upload", .context = &sample);
    CHECK_EQ(run_chain(evo_then_pool(future, fixture.pool, log_one_line, NULL)), 0);
    log_capture_start();
    CHECK_SAMPLE(sample, "upload", &sample);
}

static int fail_with_own_label(evo_task *task, void *unused)
{
    (void)unused;
    evo_task_set_label(task, "task label");
    return -EIO;
}

LOOP_TEST(the_label_names_running_tasks_and_failures_unless_a_task_sets_its_own)
{
    struct spy spy = {.gate = &fixture.gate, .result = -EIO};
    evo_future *child = add_pool_stage(BEGIN(.label = "child"), &spy);
    evo_finally(add_compose_stage(BEGIN(.label = "parent"), child), NULL, NULL);
    gate_await_arrivals(&fixture.gate, 1);
    evo_task_info task_info;
    CHECK_EQ(evo_pool_running_tasks(fixture.pool, &task_info, 1), 1);
    CHECK(strcmp(task_info.label, "child") == 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK(strcmp(get_unobserved_failures().label, "child") == 0);

    evo_finally(evo_then_pool(BEGIN(.label = "parent"), fixture.pool, fail_with_own_label, NULL),
                NULL, NULL);
    run_loop();
    CHECK(strcmp(get_unobserved_failures().label, "task label") == 0);
}

LOOP_TEST(a_label_cannot_inject_a_log_line_or_a_format_directive)
{
    struct spy spy = {.result = -EIO};
    evo_finally(add_loop_stage(BEGIN(.label = "a\nb%s"), &spy), NULL, NULL);
    run_loop();
    CHECK(log_contains_and_clear("task \"a?b%s\" failed"));
}

LOOP_TEST(a_failed_begin_leaves_the_context_with_the_caller)
{
    struct token token = {0};
    CHECK_LOGGED_NULL(BEGIN(.context = &token, .destroy_context = token_destroy, .reserved = {1}),
                      -EINVAL, "reserved");
    CHECK_EQ(token.destroy_count, 0);
    CHECK_EQ(run_chain(evo_begin(fixture.bridge, NULL)), 0);
}

struct repetition {
    int step_count;
    int64_t initial_memory_kib, final_memory_kib;
};

static void ignore_progress(uint64_t progress, void *unused)
{
    (void)progress, (void)unused;
}

static int compose_labelled_step(evo_task *task, void *unused)
{
    struct repetition *repetition = evo_get_chain_context();
    if (++repetition->step_count == 1000)
        repetition->initial_memory_kib = proc_get_memory_kib();
    if (repetition->step_count < 1000 + scale_test_size(200000))
        return evo_compose(task,
                           evo_then_loop(BEGIN(.label = "step"), compose_labelled_step, unused));
    repetition->final_memory_kib = proc_get_memory_kib();
    return 0;
}

LOOP_TEST(a_chain_that_keeps_composing_new_contexts_runs_in_constant_memory)
{
    struct repetition repetition = {0};
    evo_future *future = evo_then_loop(BEGIN(.context = &repetition), compose_labelled_step, NULL);
    future = evo_on_progress(evo_shed_if_late(future, ONE_HOUR_MS), ignore_progress, NULL);
    CHECK_EQ(run_chain(future), 0);
    CHECK(repetition.final_memory_kib - repetition.initial_memory_kib < 1024);
}

static int next_stage_index;

static int record_stage_index(evo_task *task, void *index)
{
    (void)task;
    *(int *)index = next_stage_index++;
    return 0;
}

LOOP_TEST(the_first_loop_stages_of_chains_run_in_the_order_in_which_they_were_added)
{
    static int indexes[5000];
    next_stage_index = 0;
    for (int i = 0; i < COUNT_OF(indexes); i++) {
        evo_future *future = BEGIN(.label = i % 2 ? "odd" : NULL, .wait_for_capacity = i % 3);
        evo_finally(evo_then_loop(future, record_stage_index, &indexes[i]), NULL, NULL);
    }
    run_loop();
    int matching_count = 0;
    for (int i = 0; i < COUNT_OF(indexes); i++)
        matching_count += indexes[i] == i;
    CHECK_EQ(matching_count, COUNT_OF(indexes));
}
