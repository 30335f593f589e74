/* Which CPU affinity and nice value a thread of the library gets. Each test has its own process,
 * because an unprivileged thread cannot undo a change of its nice value. */
#include "support/fixture.h"

#include <dirent.h>
#include <evoffload/schedule.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Under a seccomp filter, as in most containers, the library restores nothing. */
#define CAN_RESTORE (EVO_LINUX_EXTRAS && prctl(PR_GET_SECCOMP) == 0)
#define SCHEDULING_TEST(condition, name)                                                           \
    ONLY_IF(condition, name) TEST_WITH_FIXTURE(ISOLATED_TEST, name, fixture_open)

enum { NICE_INCREMENT = 3, MAX_NICE = 19, UNPRIVILEGED_UID = 65534 };

struct scheduling {
    cpu_set_t cpus;
    int nice;
};

static struct scheduling get_scheduling(void)
{
    struct scheduling scheduling = {.nice = getpriority(PRIO_PROCESS, 0)};
    REQUIRE(sched_getaffinity(0, sizeof scheduling.cpus, &scheduling.cpus) == 0);
    return scheduling;
}

static int store_scheduling(evo_task *task, void *scheduling)
{
    (void)task;
    *(struct scheduling *)scheduling = get_scheduling();
    return 0;
}

static struct scheduling get_worker_scheduling(evo_pool *pool)
{
    struct scheduling scheduling;
    REQUIRE(run_on_pool(pool, store_scheduling, &scheduling) == 0);
    return scheduling;
}

static void check_scheduling(struct scheduling actual, struct scheduling expected)
{
    CHECK(CPU_EQUAL(&actual.cpus, &expected.cpus));
    CHECK_EQ(actual.nice, expected.nice);
}

static void pin_current_thread(void)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    REQUIRE(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
}

static void raise_nice_value(void)
{
    REQUIRE(setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICE_INCREMENT) == 0);
}

static void *try_lowering_nice_value(void *succeeded)
{
    int original_nice = getpriority(PRIO_PROCESS, 0);
    raise_nice_value();
    *(bool *)succeeded = setpriority(PRIO_PROCESS, 0, original_nice) == 0;
    return NULL;
}

/* Pins the calling thread, and raises its nice value if the process may lower it again. */
static void change_scheduling_reversibly(void)
{
    bool can_lower_nice;
    run_on_new_thread(try_lowering_nice_value, &can_lower_nice);
    pin_current_thread();
    if (can_lower_nice)
        raise_nice_value();
}

SCHEDULING_TEST(CAN_RESTORE, worker_does_not_inherit_scheduling_from_the_submitter)
{
    struct scheduling expected = get_scheduling();
    evo_pool *pool = POOL(0);
    change_scheduling_reversibly();
    check_scheduling(get_worker_scheduling(pool), expected);
}

static void *create_pool_on_custom_thread(void *scheduling)
{
    pin_current_thread();
    raise_nice_value();
    *(struct scheduling *)scheduling = get_scheduling();
    POOL(0);
    return NULL;
}

SCHEDULING_TEST(CAN_RESTORE, worker_gets_the_scheduling_of_the_pool_creator)
{
    struct scheduling expected;
    run_on_new_thread(create_pool_on_custom_thread, &expected);
    check_scheduling(get_worker_scheduling(fixture.pools[0]), expected);
}

static void *use_default_pool_on_custom_thread(void *scheduling)
{
    change_scheduling_reversibly();
    *(struct scheduling *)scheduling = get_worker_scheduling(evo_default_pool(EVO_DEFAULT_DISK));
    return NULL;
}

SCHEDULING_TEST(CAN_RESTORE, default_pool_worker_gets_the_scheduling_of_the_main_thread)
{
    struct scheduling actual;
    run_on_new_thread(use_default_pool_on_custom_thread, &actual);
    check_scheduling(actual, get_scheduling());
    CHECK_EQ(evo_pool_free(evo_default_pool(EVO_DEFAULT_DISK)), 0);
}

/* Returns true if a thread named `name_line`, which ends in a newline, has `expected`. */
static bool has_thread_with_scheduling(const char *name_line, struct scheduling expected)
{
    bool found = false;
    DIR *directory = opendir("/proc/self/task");
    REQUIRE(directory);
    for (struct dirent *entry; !found && (entry = readdir(directory));) {
        pid_t thread_id = (pid_t)strtol(entry->d_name, NULL, 10);
        char path[64];
        char line[32];
        (void)snprintf(path, sizeof path, "/proc/self/task/%d/comm", thread_id);
        FILE *file = fopen(path, "re");
        if (!file)
            continue;
        cpu_set_t cpus;
        found = fgets(line, sizeof line, file) && strcmp(line, name_line) == 0 &&
                sched_getaffinity(thread_id, sizeof cpus, &cpus) == 0 &&
                CPU_EQUAL(&cpus, &expected.cpus) &&
                getpriority(PRIO_PROCESS, (id_t)thread_id) == expected.nice;
        (void)fclose(file);
    }
    closedir(directory);
    return found;
}

static void *start_timer_and_log_threads(void *schedule)
{
    change_scheduling_reversibly();
    /* With the default log, a prestarted pool keeps the log thread running. */
    evo_set_log(NULL, NULL);
    evo_pool *pool = POOL(.core_threads = 1, .prestart = true);
    *(evo_schedule **)schedule = evo_schedule_new(NULL, pool, run_no_op, NULL,
                                                  &(evo_schedule_config){.delay_ms = ONE_HOUR_MS});
    return NULL;
}

SCHEDULING_TEST(CAN_RESTORE, timer_and_log_threads_get_the_scheduling_of_the_main_thread)
{
    evo_schedule *schedule;
    run_on_new_thread(start_timer_and_log_threads, &schedule);
    REQUIRE(schedule);
    AWAIT(has_thread_with_scheduling("evo-timer\n", get_scheduling()));
    AWAIT(has_thread_with_scheduling("evo-log\n", get_scheduling()));
    evo_schedule_free(schedule);
}

static int use_new_pool(evo_task *task, void *scheduling)
{
    (void)task;
    evo_pool *pool = evo_pool_new(NULL);
    *(struct scheduling *)scheduling = get_worker_scheduling(pool);
    return evo_pool_free(pool);
}

SCHEDULING_TEST(CAN_RESTORE, pool_created_by_a_task_ignores_the_cpus_and_nice_of_the_outer_pool)
{
    int cpu = sched_getcpu();
    struct scheduling actual;
    CHECK_EQ(run_on_pool(POOL(.cpus = &cpu, .cpus_length = 1, .nice = 1), use_new_pool, &actual),
             0);
    check_scheduling(actual, get_scheduling());
}

static void drop_nice_privilege(void)
{
    REQUIRE(setrlimit(RLIMIT_NICE, &(struct rlimit){0}) == 0);
    REQUIRE(geteuid() != 0 || seteuid(UNPRIVILEGED_UID) == 0);
}

SCHEDULING_TEST((CAN_RESTORE) && getpriority(PRIO_PROCESS, 0) < MAX_NICE,
                unprivileged_worker_restores_affinity_and_logs_the_inherited_nice_value)
{
    struct scheduling expected = get_scheduling();
    evo_pool *default_nice_pool = POOL(0);
    evo_pool *custom_nice_pool = POOL(.nice = NICE_INCREMENT);
    uid_t original_uid = geteuid();
    drop_nice_privilege();
    pin_current_thread();
    raise_nice_value();
    expected.nice = get_scheduling().nice;
    check_scheduling(get_worker_scheduling(default_nice_pool), expected);
    CHECK(log_contains_and_clear("prestart"));
    /* `nice` is relative to the creator, so it is not added to the submitter's increment. */
    check_scheduling(get_worker_scheduling(custom_nice_pool), expected);
    REQUIRE(seteuid(original_uid) == 0);
}

SCHEDULING_TEST(EVO_LINUX_EXTRAS, worker_makes_no_scheduling_call_under_a_seccomp_filter)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_sched_setaffinity, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_setpriority, 1, 0), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    evo_pool *pool = POOL(0);
    pin_current_thread();
    raise_nice_value();
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                  &(struct sock_fprog){COUNT_OF(rules), rules}) == 0);
    check_scheduling(get_worker_scheduling(pool), get_scheduling());
}
