/* The rows of the composition matrix: one for each public function that returns a future.
 * CONTRIBUTING.md explains how to add one. */
#ifndef TESTS_MATRIX_ROW_H
#define TESTS_MATRIX_ROW_H

#include "support/await.h"

#include <evoffload/evoffload.h>
#include <stdatomic.h>
#include <string.h>

enum { MAX_LOOPS = 2, MAX_ROW_EXCEPTIONS = 6, PATH_SIZE = 32 };

/* The arguments and resources of one call of a row's function. A cell makes one for each loop. */
struct call {
    int loop_index;
    struct event_base *base;
    evo_bridge *bridge;
    evo_pool *pool;        /* The pool or lane to pass to the function. */
    evo_pool *parent_pool; /* `pool`, or its pool if it is a lane. */
    /* If true, any wait of the call that follows its first task must stay pending. The condition
     * blocks the pool; `prepare` must block anything else, such as a connection attempt. */
    bool must_block_later_steps;

    atomic_int effect_count;           /* The default source of the row's side effect count. */
    atomic_int injected_failure_count; /* Tasks that the row made fail on purpose. */
    atomic_bool has_reported_progress;

    /* For the row's own use. */
    void *state;
    char directory[PATH_SIZE], path[PATH_SIZE], new_path[PATH_SIZE];
    evo_file *file;
    int fd;
    struct evbuffer *buffer;
    struct bufferevent *connection;

    /* Optional, and set by `prepare`. `stop` runs on the loop after the final callback, and ends
     * whatever keeps the loop alive. `release` runs last, after the bridge has been freed. */
    void (*stop)(struct call *call);
    void (*release)(struct call *call);
    /* For IS_ORDERED: starts calls on `pool` that have no side effect, and that `call` must follow.
     */
    void (*start_predecessors)(struct call *call, evo_pool *pool);
};

/* The properties of a call that determine its expected results. A row with none runs exactly one
 * pool task, which causes the side effect and whose status becomes that of the future. */
enum row_trait {
    /* A stage follows the first task, so cancelling that task gives EVO_ECANCELED. */
    HAS_LATER_STAGE = 1 << 0,
    /* After the first task has been delivered to the loop, the call waits for something else. */
    WAITS_AGAIN = 1 << 1,
    HAS_SEVERAL_TASKS = 1 << 2,
    HAS_NO_TASK = 1 << 3,
    /* The side effect is complete only if the whole chain succeeds. */
    HAS_LATE_EFFECT = 1 << 4,
    HAS_NO_EFFECT = 1 << 5,
    /* A full pool delays the call even without `wait_for_capacity`. */
    WAITS_FOR_CAPACITY = 1 << 6,
    /* The final callback of a cancelled call does not wait for its running task. */
    DETACHES_TASK = 1 << 7,
    /* evo_bridge_free() completes the queued call instead of cancelling it. */
    SURVIVES_BRIDGE_FREE = 1 << 8,
    /* The call waits for earlier calls on the same file or path; see `start_predecessors`. */
    IS_ORDERED = 1 << 9,
    /* The future does not end in pool work, so evo_queue_deadline() may not follow it. */
    NO_QUEUE_DEADLINE = 1 << 10
};

struct outcome {
    int status;
    int effect_count;
};

/* Documented behaviour that the traits do not describe. */
struct row_exception {
    const char *pattern; /* An fnmatch() pattern for "WRAPPER/CONDITION". */
    const char *reason;
    bool is_inapplicable;
    struct outcome expected;
};

#define EXPECT_IN(pattern, status, effect_count, reason)                                           \
    {                                                                                              \
        pattern, reason, false,                                                                    \
        {                                                                                          \
            status, effect_count                                                                   \
        }                                                                                          \
    }
#define INAPPLICABLE_IN(pattern, reason)                                                           \
    {                                                                                              \
        pattern, reason, true,                                                                     \
        {                                                                                          \
            0, 0                                                                                   \
        }                                                                                          \
    }

struct row {
    const char *function_name;
    evo_future *(*start)(struct call *call, evo_bridge *bridge, evo_pool *pool);
    /* The remaining fields are optional. */
    const char *variant; /* Distinguishes several rows of one function. */
    unsigned traits;
    /* Runs on the loop's thread before the condition is set up. */
    void (*prepare)(struct call *call);
    /* Adds to the future that the function returned, for example to give it pool work. */
    evo_future *(*extend)(evo_future *future, struct call *call);
    /* Runs in a loop stage after a successful call. */
    bool (*is_expected_value)(const void *value, struct call *call);
    /* Returns how many times the side effect has occurred, or -1 if its target is corrupt. Runs
     * after the bridge has been freed. Default: `call->effect_count`. */
    int (*count_effects)(struct call *call);
    struct row_exception exceptions[MAX_ROW_EXCEPTIONS];
};

void register_row(const struct row *row);

/* Defines the row that calls `function` with `arguments`, a parenthesized list that may use `call`,
 * `bridge` and `pool`. The remaining arguments initialize fields of struct row. */
#define ROW(function, arguments, ...) ROW_WITH_ID(__COUNTER__, function, arguments, __VA_ARGS__)
#define ROW_WITH_ID(id, ...) DEFINE_ROW(id, __VA_ARGS__)
#define DEFINE_ROW(id, function, arguments, ...)                                                   \
    static evo_future *start_row_##id(struct call *call, evo_bridge *bridge, evo_pool *pool)       \
    {                                                                                              \
        (void)call, (void)bridge, (void)pool;                                                      \
        return function arguments;                                                                 \
    }                                                                                              \
    static const struct row row_##id;                                                              \
    __attribute__((constructor)) static void register_row_##id(void)                               \
    {                                                                                              \
        register_row(&row_##id);                                                                   \
    }                                                                                              \
    static const struct row row_##id = {                                                           \
        .function_name = #function, .start = start_row_##id, __VA_ARGS__}

/* A pool stage whose `arg` is a struct call: increments `effect_count` and reports progress. */
int run_work(evo_task *task, void *arg);
/* Starts a chain that runs run_work(). */
evo_future *submit_work(struct call *call);
/* An `extend` function that adds run_work() as a pool stage. */
evo_future *append_work(evo_future *future, struct call *call);
/* Returns the running cell's call for a loop, or NULL if it has none. For mocks. */
struct call *find_call(int loop_index);
void remove_directory_tree(const char *path);
/* Runs one iteration of the loop of `call`, which must have a pending event. */
void run_loop_iteration(struct call *call);

/* Reports a failure of the running cell unless the check passes. Thread-safe. */
#define EXPECT(condition) expect_equal(!!(condition), true, #condition, __FILE__, __LINE__)
#define EXPECT_EQ(actual, expected)                                                                \
    expect_equal((int64_t)(actual), (int64_t)(expected), #actual, __FILE__, __LINE__)
bool expect_equal(int64_t actual, int64_t expected, const char *text, const char *file, int line);

#endif
