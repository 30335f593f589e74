/* Runs the selected rows, each trial in a separate process. See README.md. */
#include "harness/fixture.h"
#include "harness/plot.h"
#include "workloads/workload.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TIMEOUT_MARGIN_SECONDS = 10 };

static options run_options;
static options section_options; /* `run_options` with the defaults of the current section. */
static double *metrics;         /* Shared memory that receives a trial's results. */

static int select_contestants(const row *benchmark, row_result results[MAX_CONTESTANTS])
{
    int result_count = 0;
    for (const contestant *candidate = contestants; candidate->name; candidate++)
        if (options_match(run_options.rows, benchmark->name) &&
            options_match(run_options.implementations, candidate->name) &&
            supports_row(candidate, benchmark))
            results[result_count++] = (row_result){.contestant = candidate};
    return result_count;
}

static void apply_section_defaults(const section *suite_section)
{
    section_options = run_options;
    if (section_options.run_count == 0)
        section_options.run_count = suite_section->run_count;
    if (section_options.seconds == 0)
        section_options.seconds = suite_section->seconds;
}

/* `trial_config` is static because the load's threads outlive this call. */
static const trial *configure_trial(const row *benchmark, const contestant *selected)
{
    static trial trial_config;
    trial_config = (trial){
        .row = benchmark,
        .peer = selected->peer,
        .pool = {.thread_count =
                     selected->thread_count ? selected->thread_count : benchmark->thread_count,
                 .in_flight_count = benchmark->in_flight_count,
                 .config = selected->pool_config},
        .seconds = section_options.seconds,
        .job_us = run_options.job_us,
        .one_cpu = run_options.one_cpu,
    };
    return &trial_config;
}

static void run_in_process(const trial *trial_config)
{
    alarm((unsigned)(3 * trial_config->seconds) + TIMEOUT_MARGIN_SECONDS);
    trial_config->row->run_load(trial_config, metrics);
}

static bool run_in_child(const trial *trial_config, const char *contestant_name)
{
    pid_t child_pid = start_process();
    if (child_pid == 0) {
        run_in_process(trial_config);
        _exit(EXIT_SUCCESS);
    }
    int status = 0;
    require_success(waitpid(child_pid, &status, 0) == child_pid, "waitpid");
    if (status == 0)
        return true;
    const char *cause = "failed";
    if (WIFSIGNALED(status))
        cause = WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status));
    fprintf(stderr, "evo-bench: %s on %s: %s\n", contestant_name, trial_config->row->name, cause);
    return false;
}

static void run_trial(const row *benchmark, row_result *self)
{
    const trial *trial_config = configure_trial(benchmark, self->contestant);
    if (run_options.in_process)
        run_in_process(trial_config);
    else
        self->has_failed = !run_in_child(trial_config, self->contestant->name);
    for (metric metric_index = 0; metric_index < METRIC_COUNT; metric_index++)
        self->metrics[metric_index][self->run_count] = metrics[metric_index];
    self->run_count++;
}

static void create_row_fixture(const row *benchmark)
{
    if (benchmark->operation >= OP_READ)
        fixture_create(benchmark->file_size);
    else if (benchmark->workload && benchmark->workload->create_fixture)
        benchmark->workload->create_fixture(benchmark->file_size);
}

static void remove_row_fixture(const row *benchmark)
{
    if (benchmark->operation >= OP_READ)
        fixture_remove();
    else if (benchmark->workload && benchmark->workload->remove_fixture)
        benchmark->workload->remove_fixture();
}

/* Implementations are interleaved, and each run starts with a different one, so that drift in
 * machine speed biases none. */
static bool run_row(const row *benchmark, row_result *results, int result_count)
{
    bool passed = true;
    create_row_fixture(benchmark);
    for (int run_index = 0; run_index < section_options.run_count; run_index++)
        for (int offset = 0; offset < result_count; offset++) {
            row_result *self = &results[(run_index + offset) % result_count];
            if (!self->has_failed)
                run_trial(benchmark, self);
            passed &= !self->has_failed;
        }
    remove_row_fixture(benchmark);
    report_row(benchmark, results, result_count);
    if (passed && run_options.plot_path && benchmark->plot_title)
        plot_add_panel(benchmark, results, result_count);
    return passed;
}

static bool run_section(const section *suite_section)
{
    bool passed = true;
    bool printed_title = false;
    apply_section_defaults(suite_section);
    for (const row *benchmark = suite_section->rows; benchmark->name; benchmark++) {
        row_result results[MAX_CONTESTANTS];
        int result_count = select_contestants(benchmark, results);
        if (result_count == 0)
            continue;
        if (!printed_title)
            report_section(suite_section, &section_options);
        printed_title = true;
        passed &= run_row(benchmark, results, result_count);
    }
    return passed;
}

/* Returns the number of selected (row, implementation) pairs and stores the last in `*last_trial`.
 * Prints them if --list was given. */
static int enumerate_selected_trials(const trial **last_trial)
{
    int total_count = 0;
    for (const section *suite_section = sections; suite_section->rows; suite_section++)
        for (const row *benchmark = suite_section->rows; benchmark->name; benchmark++) {
            row_result results[MAX_CONTESTANTS];
            int result_count = select_contestants(benchmark, results);
            if (result_count == 0)
                continue;
            total_count += result_count;
            apply_section_defaults(suite_section);
            *last_trial = configure_trial(benchmark, results[result_count - 1].contestant);
            if (!run_options.list)
                continue;
            printf("%-22s", benchmark->name);
            for (int i = 0; i < result_count; i++)
                printf(" %s", results[i].contestant->name);
            putchar('\n');
        }
    return total_count;
}

static bool is_any_panel_selected(void)
{
    row_result results[MAX_CONTESTANTS];
    for (const section *suite_section = sections; suite_section->rows; suite_section++)
        for (const row *benchmark = suite_section->rows; benchmark->name; benchmark++)
            if (benchmark->plot_title && select_contestants(benchmark, results) > 0)
                return true;
    return false;
}

int main(int argc, char **argv)
{
    run_options = options_parse(argc, argv);
    const trial *last_trial = NULL;
    int pair_count = enumerate_selected_trials(&last_trial);
    if (!last_trial)
        exit_with_error("no implementation in --contestants supports a row in --rows; see --list");
    if (run_options.list)
        return EXIT_SUCCESS;
    if ((run_options.in_process || run_options.serve_port) && pair_count > 1)
        exit_with_error(
            "--in-process and --serve need one row and one implementation, not %d pairs",
            pair_count);
    if (run_options.serve_port && last_trial->row->run_load != run_server_load)
        exit_with_error("--serve needs a server row, not %s", last_trial->row->name);
    if (run_options.in_process)
        run_options.run_count = 1;
    if (run_options.plot_path && !is_any_panel_selected())
        exit_with_error(
            "--plot needs a row that has a panel, such as sizing-compute, but --rows is \"%s\"",
            run_options.rows);
    /* Open the file before a fixture changes the working directory. */
    if (run_options.plot_path)
        plot_open(run_options.plot_path, run_options.one_cpu ? 1 : get_cpu_count());

    job_calibrate();
    bool passed = true;
    if (run_options.serve_port) {
        run_standalone_server(last_trial, run_options.serve_port);
    } else {
        metrics = allocate_shared(METRIC_COUNT * sizeof *metrics);
        report_setup(&run_options);
        for (const section *suite_section = sections; suite_section->rows; suite_section++)
            passed &= run_section(suite_section);
        if (passed && run_options.plot_path)
            plot_write();
    }
    /* Use _exit(): exit handlers must not run concurrently with threads that a load did not
     * join. */
    require_success(fflush(stdout) == 0 && !ferror(stdout), "standard output");
    _exit(passed ? EXIT_SUCCESS : EXIT_FAILURE);
}
