/* Writes throughput against loop latency as an SVG file, with one panel for each row that has a
 * `plot_title`. */
#ifndef BENCH_PLOT_H
#define BENCH_PLOT_H

#include "harness/report.h"

/* Opens `path`, or exits. An existing file keeps its contents until plot_write(). `cpu_count` is
 * for the caption. */
void plot_open(const char *path, int cpu_count);

/* None of `results` may have failed. */
void plot_add_panel(const row *benchmark, row_result *results, int result_count);
void plot_write(void);

#endif
