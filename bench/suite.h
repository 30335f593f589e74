/* The benchmark rows, and the contestants that run them. */
#ifndef BENCH_SUITE_H
#define BENCH_SUITE_H

#include "loads/loads.h"

enum { MAX_CONTESTANTS = 24 };

/* The sets of rows in which a contestant takes part. */
typedef enum row_set {
    BASIC_ROWS = 1,
    SIZING_ROWS = 2,
    ALL_ROWS = BASIC_ROWS | SIZING_ROWS
} row_set;

/* An implementation with a pool configuration. */
typedef struct contestant {
    const char *name;
    const peer *peer;
    row_set rows;
    int thread_count;                          /* 0 selects the row's `thread_count`. */
    const struct evo_pool_config *pool_config; /* Optional; see pool_options.config. */
} contestant;

typedef struct section {
    const char *title;
    const row *rows; /* Terminated by a zeroed row. */
    /* The defaults of --runs and --seconds. */
    int run_count;
    double seconds;
} section;

/* Both arrays are terminated by a zeroed element. */
extern const section sections[];
extern const contestant contestants[MAX_CONTESTANTS + 1];

bool supports_row(const contestant *candidate, const row *benchmark);

#endif
