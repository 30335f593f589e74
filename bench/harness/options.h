/* Command-line options. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "harness/base.h"

enum { MAX_RUNS = 100 };

typedef struct options {
    const char *rows;            /* Comma-separated glob patterns for row names. */
    const char *implementations; /* Comma-separated glob patterns for implementation names. */
    int run_count;               /* 0 selects each section's default. */
    double seconds;              /* 0 selects each section's default. */
    int job_us;                  /* 0 unless --job-us was given. */
    const char *plot_path;       /* NULL unless --plot was given. */
    bool one_cpu;
    bool list;
    bool in_process;
    int serve_port; /* 0 unless --serve was given. */
} options;

/* Exits on --help or an invalid option. */
options options_parse(int argc, char **argv);

bool options_match(const char *globs, const char *name);

#endif
