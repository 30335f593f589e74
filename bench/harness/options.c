#include "harness/options.h"

#include "suite.h"

#include <fnmatch.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SECONDS = 600, MIN_JOB_US = 5, MAX_JOB_US = 50000 };

static const char usage[] =
    "Usage: evo-bench [OPTION...]\n"
    "  --rows GLOB,...         the rows to run (default: all)\n"
    "  --contestants GLOB,...  the implementations to run (default: all)\n"
    "  --runs N                trials of each implementation on each row (default: 5;\n"
    "                          3 in sizing rows)\n"
    "  --seconds S             the measured duration of a trial (default: 0.2; 0.4 in sizing "
    "rows)\n"
    "  --job-us N              scale the synthetic jobs of sizing rows to N us, from 5 to 50000\n"
    "  --plot FILE             write the sizing rows' throughput and loop latency to FILE as SVG\n"
    "  --one-cpu               confine each trial, but not a server's client, to one CPU\n"
    "  --list                  list the selected rows and their implementations\n"
    "  --in-process            run one trial of one row and implementation without forking\n"
    "  --serve PORT            run the server of one row and implementation on 127.0.0.1:PORT,\n"
    "                          with no client, for --seconds\n";

/* Matches `name` against the first pattern in `*globs`, and advances `*globs` to the next pattern,
 * or to NULL after the last. */
static bool match_next_glob(const char **globs, const char *name)
{
    size_t length = strcspn(*globs, ",");
    char *glob = strndup(*globs, length);
    require_success(glob, "strndup");
    bool matches = fnmatch(glob, name, 0) == 0;
    free(glob);
    *globs = (*globs)[length] ? *globs + length + 1 : NULL;
    return matches;
}

bool options_match(const char *globs, const char *name)
{
    while (globs)
        if (match_next_glob(&globs, name))
            return true;
    return false;
}

static bool matches_any_row(const char *glob)
{
    for (const section *suite_section = sections; suite_section->rows; suite_section++)
        for (const row *benchmark = suite_section->rows; benchmark->name; benchmark++)
            if (fnmatch(glob, benchmark->name, 0) == 0)
                return true;
    return false;
}

static bool matches_any_implementation(const char *glob)
{
    for (const contestant *candidate = contestants; candidate->name; candidate++)
        if (fnmatch(glob, candidate->name, 0) == 0)
            return true;
    return false;
}

static const char *parse_globs(const char *option, bool (*matches_any)(const char *))
{
    char *globs_copy = strdup(optarg);
    require_success(globs_copy, "strdup");
    for (char *remaining = globs_copy; remaining;) {
        const char *glob = strsep(&remaining, ",");
        if (!matches_any(glob))
            exit_with_error("%s: nothing matches \"%s\"; see --list", option, glob);
    }
    free(globs_copy);
    return optarg;
}

static double parse_number(const char *option, double min_value, double max_value)
{
    char *end = NULL;
    double value = strtod(optarg, &end);
    if (*end || !(value >= min_value && value <= max_value))
        exit_with_error("%s must be a number from %g to %g, not \"%s\"", option, min_value,
                        max_value, optarg);
    return value;
}

static int parse_count(const char *option, int min_value, int max_value)
{
    double value = parse_number(option, min_value, max_value);
    if (value != floor(value))
        exit_with_error("%s must be an integer, not \"%s\"", option, optarg);
    return (int)value;
}

options options_parse(int argc, char **argv)
{
    static const struct option long_options[] = {
        {"rows", required_argument, NULL, 'r'},   {"contestants", required_argument, NULL, 'c'},
        {"runs", required_argument, NULL, 'n'},   {"seconds", required_argument, NULL, 's'},
        {"one-cpu", no_argument, NULL, '1'},      {"list", no_argument, NULL, 'l'},
        {"in-process", no_argument, NULL, 'i'},   {"serve", required_argument, NULL, 'p'},
        {"job-us", required_argument, NULL, 'j'}, {"plot", required_argument, NULL, 'o'},
        {"help", no_argument, NULL, 'h'},         {0},
    };
    options run_options = {.rows = "*", .implementations = "*"};
    for (int option_code; (option_code = getopt_long(argc, argv, "", long_options, NULL)) != -1;) {
        if (option_code == 'r')
            run_options.rows = parse_globs("--rows", matches_any_row);
        if (option_code == 'c')
            run_options.implementations = parse_globs("--contestants", matches_any_implementation);
        if (option_code == 'n')
            run_options.run_count = parse_count("--runs", 1, MAX_RUNS);
        if (option_code == 's')
            run_options.seconds = parse_number("--seconds", 0.001, MAX_SECONDS);
        if (option_code == 'j')
            run_options.job_us = parse_count("--job-us", MIN_JOB_US, MAX_JOB_US);
        if (option_code == 'o')
            run_options.plot_path = optarg;
        if (option_code == 'p')
            run_options.serve_port = parse_count("--serve", 1, UINT16_MAX);
        run_options.one_cpu |= option_code == '1';
        run_options.list |= option_code == 'l';
        run_options.in_process |= option_code == 'i';
        if (option_code == 'h' || option_code == '?') {
            fputs(usage, option_code == 'h' ? stdout : stderr);
            exit(option_code == 'h' ? EXIT_SUCCESS : EXIT_FAILURE);
        }
    }
    if (optind < argc)
        exit_with_error("\"%s\" is not an option; see --help", argv[optind]);
    return run_options;
}
