/* Runs the composition matrix: every row, under every wrapper and condition, on every kind of pool.
 *
 * A cell is named ROW/WRAPPER/CONDITION/POOL. EVO_TEST_CELLS, an fnmatch() pattern, selects cells.
 * Without it, each ROW/WRAPPER/CONDITION runs on one kind of pool. The kinds rotate, so each
 * ROW/CONDITION runs on all of them, and EVO_TEST_SEED shifts the rotation.
 *
 * Each row runs in a child process, so that a crash, a hang or a leak is attributed to it. */
#include "matrix/cell.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* Cells mostly wait for other threads, so several rows run concurrently. */
enum { MAX_ROWS = 256, MAX_CONCURRENT_ROWS = 8, CELL_TIMEOUT_S = 30 };

/* Shared between a row's process and its parent. */
struct row_report {
    char cell_name[CELL_NAME_SIZE]; /* The running cell, or a pattern for the whole row. */
    int cell_count, inapplicable_count;
    atomic_int failure_count;
};

const struct row *rows[MAX_ROWS];
int row_count;

static struct row_report *report; /* In a row's process: the report of that row. */

void register_row(const struct row *row)
{
    if (row_count == MAX_ROWS)
        harness_abort("row_count < MAX_ROWS", __FILE__, __LINE__);
    rows[row_count++] = row;
}

static void print_failure(const char *cell_name, const char *message)
{
    fprintf(stderr, "FAILED %s: %s\n    run it with: EVO_TEST_CELLS='%s' %s every_cell\n",
            cell_name, message, cell_name, program_invocation_name);
}

bool expect_equal(int64_t actual, int64_t expected, const char *text, const char *file, int line)
{
    if (actual == expected)
        return true;
    char message[512];
    snprintf(message, sizeof message, "%s:%d: %s is %" PRId64 ", expected %" PRId64, file, line,
             text, actual, expected);
    print_failure(report->cell_name, message);
    report->failure_count++;
    return false;
}

static const struct row_exception *find_exception(const struct row *row, const char *column_name)
{
    for (int i = 0; i < MAX_ROW_EXCEPTIONS && row->exceptions[i].pattern; i++)
        if (fnmatch(row->exceptions[i].pattern, column_name, 0) == 0)
            return &row->exceptions[i];
    return NULL;
}

static void set_cell_name(const struct row *row, const char *column_name, const char *pool_name)
{
    snprintf(report->cell_name, sizeof report->cell_name, "%s%s%s/%s/%s", row->function_name,
             row->variant ? ":" : "", row->variant ? row->variant : "", column_name, pool_name);
}

static bool is_in_rotation(const struct cell *cell)
{
    uint64_t kind_count = 1;
    while (pool_kinds[kind_count].name)
        kind_count++;
    uint64_t offset = (uint64_t)((cell->wrapper - wrappers) + (cell->condition - conditions));
    return cell->pool_kind == &pool_kinds[(harness_get_seed() + offset) % kind_count];
}

static bool is_applicable(const struct cell *cell)
{
    unsigned traits = cell->row->traits;
    return !(cell->condition->required_traits & ~traits) &&
           !(cell->condition->excluded_traits & traits) &&
           !(cell->exception && cell->exception->is_inapplicable);
}

static void run_cell_if_selected(struct cell *cell)
{
    char column_name[CELL_NAME_SIZE / 2];
    snprintf(column_name, sizeof column_name, "%s/%s", cell->wrapper->name, cell->condition->name);
    set_cell_name(cell->row, column_name, cell->pool_kind->name);
    const char *pattern = getenv("EVO_TEST_CELLS");
    if (pattern ? fnmatch(pattern, report->cell_name, 0) != 0 : !is_in_rotation(cell))
        return;
    cell->exception = find_exception(cell->row, column_name);
    if (!is_applicable(cell)) {
        report->inapplicable_count++;
        return;
    }
    report->cell_count++;
    alarm(CELL_TIMEOUT_S);
    run_cell(cell);
}

static _Noreturn void run_row(const struct row *row)
{
    char directory[] = "row-XXXXXX"; /* The paths of the file rows are relative to it. */
    REQUIRE(mkdtemp(directory) && chdir(directory) == 0);
    for (const struct pool_kind *pool_kind = pool_kinds; pool_kind->name; pool_kind++)
        for (const struct wrapper *wrapper = wrappers; wrapper->name; wrapper++)
            for (const struct condition *condition = conditions; condition->name; condition++)
                run_cell_if_selected(&(struct cell){.row = row,
                                                    .wrapper = wrapper,
                                                    .condition = condition,
                                                    .pool_kind = pool_kind});
    set_cell_name(row, "*", "*"); /* The leak checker runs at exit. */
    exit(EXIT_SUCCESS);
}

static void await_row(const pid_t *row_pids, const struct row_report *reports)
{
    int wait_status;
    pid_t pid = wait(&wait_status);
    int index = 0;
    while (index < row_count && row_pids[index] != pid)
        index++;
    REQUIRE(index < row_count);
    if (CHECK_EQ(wait_status, 0))
        return;
    bool has_timed_out = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGALRM;
    print_failure(reports[index].cell_name, has_timed_out
                                                ? "timed out; the rest of the row did not run"
                                                : "the row's process failed; its output is above");
}

static void run_rows(struct row_report *reports)
{
    pid_t row_pids[MAX_ROWS] = {0};
    int running_count = 0;
    for (int i = 0; i < row_count; i++, running_count++) {
        if (running_count == MAX_CONCURRENT_ROWS) {
            await_row(row_pids, reports);
            running_count--;
        }
        REQUIRE((row_pids[i] = fork()) >= 0);
        if (row_pids[i] == 0) {
            report = &reports[i];
            run_row(rows[i]);
        }
    }
    while (running_count-- > 0)
        await_row(row_pids, reports);
}

/* Prefers a memory file system, because the file rows create thousands of files. */
static const char *get_temporary_directory(void)
{
    const char *directory = getenv("TMPDIR");
    if (directory)
        return directory;
    return access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
}

TEST(every_cell_keeps_the_guarantees)
{
    alarm(0); /* Each cell has its own timeout. */
    char directory[4096];
    snprintf(directory, sizeof directory, "%s/evo-matrix-XXXXXX", get_temporary_directory());
    REQUIRE(mkdtemp(directory) && chdir(directory) == 0);
    size_t reports_size = MAX_ROWS * sizeof(struct row_report);
    struct row_report *reports =
        mmap(NULL, reports_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(reports != MAP_FAILED);

    run_rows(reports);

    int cell_count = 0;
    int inapplicable_count = 0;
    int failure_count = 0;
    for (int i = 0; i < row_count; i++) {
        cell_count += reports[i].cell_count;
        inapplicable_count += reports[i].inapplicable_count;
        failure_count += reports[i].failure_count;
    }
    printf("%d rows, %d cells run, %d inapplicable ... ", row_count, cell_count,
           inapplicable_count);
    CHECK(cell_count > 0);
    CHECK_EQ(failure_count, 0);
    munmap(reports, reports_size);
    remove_directory_tree(directory);
}
