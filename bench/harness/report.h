/* Prints the results as Markdown. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "harness/options.h"
#include "suite.h"

/* The results of one contestant's trials of one row. */
typedef struct row_result {
    const contestant *contestant;
    bool has_failed;
    int run_count;
    double metrics[METRIC_COUNT][MAX_RUNS];
} row_result;

/* Returns the median over the runs, or NAN if a trial failed. */
double get_median(row_result *self, metric metric_index);

void report_setup(const options *run_options);
/* `run_options` has the section's defaults applied. */
void report_section(const section *suite_section, const options *run_options);
void report_row(const row *benchmark, row_result *results, int result_count);

#endif
