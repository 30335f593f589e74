#include "harness/report.h"

#include <event2/event.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#define DEFAULT_LIBUV_NAME "libuv-4"
enum { CELL_SIZE = 32 };

static const metric compared_metrics[] = {METRIC_RATE, METRIC_P99, METRIC_CPU};

static bool is_first_contestant_of_peer(const contestant *candidate)
{
    const contestant *first = contestants;
    while (first->peer != candidate->peer)
        first++;
    return first == candidate;
}

void report_setup(const options *run_options)
{
    struct utsname system_info;
    require_success(uname(&system_info) == 0, "uname");
    printf("%s %s, %d CPUs%s; libevent %s", system_info.sysname, system_info.release,
           get_cpu_count(), run_options->one_cpu ? ", each trial confined to one" : "",
           event_get_version());
    for (const contestant *candidate = contestants; candidate->name; candidate++)
        if (candidate->peer->version && is_first_contestant_of_peer(candidate))
            printf(", %s %s", candidate->peer->name, candidate->peer->version());
    printf(".\nA higher ratio is better for jobs/s, and a lower one for p99 and CPU.\n");
}

static void print_basic_header(void)
{
    printf("A ratio is to the peer that is best at that metric.\n\n"
           "| %-21s | %-11s | %13s | %13s | %13s | %13s | jobs/s |    p99 |    CPU |"
           " jobs/s to evoffload |\n|---|---|--:|--:|--:|--:|--:|--:|--:|--:|\n",
           "Row", "Library", "Jobs/s", "CPU/job, us", "p50, us", "p99, us");
}

static void print_sizing_header(int job_us)
{
    if (job_us)
        printf("Synthetic jobs are scaled to %d us.\n", job_us);
    printf("\"Best\" is the fixed-N contestant with the most jobs/s.\n\n"
           "| %-21s | %-11s | %13s | %13s | %13s | jobs/s to best | p99 to best |"
           " jobs/s to " DEFAULT_LIBUV_NAME " | p99 to " DEFAULT_LIBUV_NAME " |\n"
           "|---|---|--:|--:|--:|--:|--:|--:|--:|\n",
           "Row", "Pool", "Jobs/s", "Loop p99, ms", "Peak threads");
}

void report_section(const section *suite_section, const options *run_options)
{
    printf("\n## %s\n\nMedians of %d x %g s, ± half the range. ", suite_section->title,
           run_options->run_count, run_options->seconds);
    if (suite_section->rows->workload)
        print_sizing_header(run_options->job_us);
    else
        print_basic_header();
}

static double get_metric_quantile(row_result *self, metric metric_index, double fraction)
{
    return self->has_failed
               ? NAN
               : compute_quantile(self->metrics[metric_index], (size_t)self->run_count, fraction);
}

double get_median(row_result *self, metric metric_index)
{
    return get_metric_quantile(self, metric_index, 0.5);
}

/* Returns the best median among the results with `required_role` and no `pool_config`, or NAN if
 * there is none. */
static double get_best_median(row_result *results, int result_count, role required_role,
                              metric metric_index)
{
    double best_median = NAN;
    for (row_result *result = results; result < results + result_count; result++)
        if (result->contestant->peer->role == required_role && !result->contestant->pool_config)
            best_median = (metric_index == METRIC_RATE ? fmax : fmin)(
                best_median, get_median(result, metric_index));
    return best_median;
}

static void print_metric(row_result *self, metric metric_index)
{
    double median = get_median(self, metric_index);
    if (isnan(median)) {
        printf(" %13s |", self->has_failed ? "FAILED" : "");
        return;
    }
    double relative_spread =
        (get_metric_quantile(self, metric_index, 1) - get_metric_quantile(self, metric_index, 0)) /
        2 / median;
    const char *unit = "";
    if (metric_index == METRIC_RATE && median >= 1e3) {
        unit = median >= 1e6 ? " M" : " k";
        median /= median >= 1e6 ? 1e6 : 1e3;
    }
    int decimal_count =
        metric_index == METRIC_PEAK_THREADS ? 0 : (median < 100) + (median < 10) + (median < 1);
    char value[CELL_SIZE];
    snprintf(value, sizeof value, "%.*f%s", decimal_count, median, unit);
    printf(" %7s ±%3.0f%% |", value, 100 * relative_spread);
}

static void print_ratio(double ratio)
{
    if (isnan(ratio))
        printf(" %6s |", "");
    else
        printf(" %5.*fx |", (ratio < 100) + (ratio < 10) + (ratio < 0.1), ratio);
}

static void print_basic_cells(row_result *self, row_result *results, int result_count)
{
    role peer_role = self->contestant->peer->role;
    for (metric metric_index = METRIC_RATE; metric_index <= METRIC_P99; metric_index++)
        print_metric(self, metric_index);
    for (size_t i = 0; i < ARRAY_LENGTH(compared_metrics); i++) {
        double median = peer_role == ROLE_PEER ? NAN : get_median(self, compared_metrics[i]);
        print_ratio(median /
                    get_best_median(results, result_count, ROLE_PEER, compared_metrics[i]));
    }
    bool is_library_variant = peer_role == ROLE_CHAIN || self->contestant->pool_config;
    double rate = is_library_variant ? get_median(self, METRIC_RATE) : NAN;
    print_ratio(rate / get_best_median(results, result_count, ROLE_LIBRARY, METRIC_RATE));
}

/* Prints empty cells if `baseline` is NULL. */
static void print_sizing_ratios(row_result *self, row_result *baseline)
{
    print_ratio(baseline ? get_median(self, METRIC_RATE) / get_median(baseline, METRIC_RATE) : NAN);
    print_ratio(baseline ? get_median(self, METRIC_LOOP_P99) / get_median(baseline, METRIC_LOOP_P99)
                         : NAN);
}

static void print_sizing_cells(row_result *self, row_result *results, int result_count)
{
    double best_rate = get_best_median(results, result_count, ROLE_LIBRARY, METRIC_RATE);
    row_result *best_fixed = NULL;
    row_result *default_libuv = NULL;
    for (row_result *result = results; result < results + result_count; result++) {
        if (get_median(result, METRIC_RATE) == best_rate)
            best_fixed = result;
        if (strcmp(result->contestant->name, DEFAULT_LIBUV_NAME) == 0)
            default_libuv = result;
    }
    print_metric(self, METRIC_RATE);
    print_metric(self, METRIC_LOOP_P99);
    print_metric(self, METRIC_PEAK_THREADS);
    print_sizing_ratios(self, best_fixed);
    print_sizing_ratios(self, default_libuv);
}

void report_row(const row *benchmark, row_result *results, int result_count)
{
    for (row_result *self = results; self < results + result_count; self++) {
        printf("| %-21s | %-11s |", benchmark->name, self->contestant->name);
        if (benchmark->workload)
            print_sizing_cells(self, results, result_count);
        else
            print_basic_cells(self, results, result_count);
        putchar('\n');
    }
    fflush(stdout);
}
