/* Compares the rows with the public headers, so that a function that returns a future cannot be
 * added without a row. */
#include "matrix/cell.h"

#include <fnmatch.h>
#include <glob.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>

/* Makefile.inc defines the absolute path. The linters use this default. */
#ifndef HEADER_DIRECTORY
#define HEADER_DIRECTORY "include/evoffload"
#endif

static bool has_row(const char *function_name)
{
    for (int i = 0; i < row_count; i++)
        if (strcmp(rows[i]->function_name, function_name) == 0)
            return true;
    return false;
}

struct header_counts {
    int function_count, missing_row_count;
};

/* Counts the functions that `text` declares to return a future. If `path` is not NULL, prints each
 * one that has no row. */
static void check_declarations(const char *text, const char *path, struct header_counts *counts)
{
    regex_t declaration;
    REQUIRE(regcomp(&declaration,
                    "EVO_API[A-Za-z_[:space:]]*[[:space:]]evo_future[[:space:]]*[*][[:space:]]*"
                    "([a-z0-9_]+)[[:space:]]*[(]",
                    REG_EXTENDED) == 0);
    for (regmatch_t match[2]; regexec(&declaration, text, 2, match, 0) == 0;
         text += match[0].rm_eo) {
        char name[CELL_NAME_SIZE];
        snprintf(name, sizeof name, "%.*s", (int)(match[1].rm_eo - match[1].rm_so),
                 text + match[1].rm_so);
        counts->function_count++;
        if (has_row(name))
            continue;
        counts->missing_row_count++;
        if (path)
            fprintf(stderr, "\n%s: %s() returns a future, but has no ROW() in tests/matrix\n", path,
                    name);
    }
    regfree(&declaration);
}

static void check_header(const char *path, struct header_counts *counts)
{
    FILE *file = fopen(path, "re");
    char *text = NULL;
    size_t capacity = 0;
    REQUIRE(file && getdelim(&text, &capacity, '\0', file) > 0);
    check_declarations(text, path, counts);
    free(text);
    fclose(file);
}

static int count_functions_with_rows(void)
{
    int function_count = 0;
    for (int i = 0; i < row_count; i++) {
        int first_index = 0;
        while (strcmp(rows[first_index]->function_name, rows[i]->function_name) != 0)
            first_index++;
        function_count += first_index == i;
    }
    return function_count;
}

TEST(every_function_that_returns_a_future_has_a_row)
{
    struct header_counts counts = {0};
    glob_t paths;
    REQUIRE(glob(HEADER_DIRECTORY "/*.h", 0, NULL, &paths) == 0);
    for (size_t i = 0; i < paths.gl_pathc; i++)
        check_header(paths.gl_pathv[i], &counts);
    globfree(&paths);
    CHECK_EQ(counts.missing_row_count, 0);
    /* Fails if the pattern has stopped matching a declaration. */
    CHECK_EQ(counts.function_count - counts.missing_row_count, count_functions_with_rows());
}

TEST(a_declaration_without_a_row_is_detected)
{
    struct header_counts counts = {0};
    check_declarations("EVO_API evo_future *evo_delay(evo_future *future, int64_t delay_ms);\n"
                       "EVO_API int evo_example_status(evo_future *future);\n"
                       "EVO_API evo_future *evo_example(void);\n"
                       "EVO_API EVO_MUST_USE evo_future *\nevo_example_on_next_line(void);\n",
                       NULL, &counts);
    CHECK_EQ(counts.function_count, 3);
    CHECK_EQ(counts.missing_row_count, 2);
}

static bool matches_any_column(const char *pattern)
{
    for (const struct wrapper *wrapper = wrappers; wrapper->name; wrapper++) {
        for (const struct condition *condition = conditions; condition->name; condition++) {
            char column_name[CELL_NAME_SIZE];
            snprintf(column_name, sizeof column_name, "%s/%s", wrapper->name, condition->name);
            if (fnmatch(pattern, column_name, 0) == 0)
                return true;
        }
    }
    return false;
}

TEST(every_exception_names_a_column_and_a_reason)
{
    for (int i = 0; i < row_count; i++) {
        for (int j = 0; j < MAX_ROW_EXCEPTIONS && rows[i]->exceptions[j].pattern; j++) {
            const struct row_exception *exception = &rows[i]->exceptions[j];
            if (!CHECK(matches_any_column(exception->pattern) && exception->reason[0]))
                fprintf(stderr, "    row %s, pattern \"%s\"\n", rows[i]->function_name,
                        exception->pattern);
        }
    }
}
