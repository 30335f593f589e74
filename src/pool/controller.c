#include "pool/controller.h"

#include "os/clock.h"
#include "os/compiler.h"

enum {
    /* The ceiling is at least this, and twice the CPU count. */
    MIN_CEILING = 16,
    MAX_GROWTH_FACTOR = 4,
    MAX_HEADROOM_PER_CPU = 8,
    LONG_TASK_FACTOR = 4,

    SHORT_WINDOW_NS = 4000000,
    SHORT_WINDOW_MEASUREMENTS = 2,
    LONG_WINDOW_NS = 40000000,
    LONG_WINDOW_MEASUREMENTS = 16,
    /* A long window ends after this time even with few measurements. */
    MAX_WINDOW_NS = 200000000
};

/* Fractions of the process's CPUs that are idle. */
static const double SATURATED_IDLE_FRACTION = 0.04, YIELD_IDLE_FRACTION = 0.25,
                    CONTENDED_IDLE_FRACTION = 0.2, FAST_GROWTH_IDLE_FRACTION = 0.35;
/* The fraction of their time that contended workers spend waiting for a CPU. */
static const double CONTENDED_RUNNABLE_FRACTION = 0.25;
/* The target includes this fraction of the tasks that are blocked, as headroom. */
static const double HEADROOM_FRACTION = 0.3;
/* `target` ignores a smaller relative change. */
static const double TARGET_DEADBAND = 0.04;

void evo_task_times_add(struct evo_task_times *sum, const struct evo_task_times *times)
{
    sum->measurement_count += times->measurement_count;
    sum->wall_ns += times->wall_ns;
    sum->cpu_ns += times->cpu_ns;
    sum->runnable_ns += times->runnable_ns;
}

double evo_estimate_thread_count(const struct evo_task_times *times, double cpu_count)
{
    uint64_t blocked_ns = evo_get_elapsed_ns(times->cpu_ns + times->runnable_ns, times->wall_ns);
    return cpu_count * (1 + (double)blocked_ns / (double)EVO_MAX(times->cpu_ns, 1));
}

static uint64_t get_mean_wall_ns(const struct evo_task_times *times)
{
    return times->wall_ns / EVO_MAX(times->measurement_count, 1);
}

static uint64_t get_mean_unloaded_wall_ns(const struct evo_task_times *times)
{
    return evo_get_elapsed_ns(times->runnable_ns, times->wall_ns) /
           EVO_MAX(times->measurement_count, 1);
}

uint64_t evo_controller_get_long_task_ns(const struct evo_controller *controller)
{
    return controller->stall_ns >= EVO_BLOCKED_STALL_NS
               ? 0
               : LONG_TASK_FACTOR * get_mean_wall_ns(&controller->times);
}

static size_t round_to_count(double count)
{
    return count < EVO_MAX_THREADS ? (size_t)(count + 0.5) : EVO_MAX_THREADS;
}

static size_t clamp_to_bounds(size_t count, const struct evo_controller_bounds *bounds)
{
    return EVO_MIN(EVO_MAX(count, bounds->min_limit), bounds->max_limit);
}

/* Returns the CPUs that the pool gets if all pools at their limit share them equally. */
static size_t get_cpu_share(const struct evo_controller_bounds *bounds,
                            const struct evo_controller_sample *sample)
{
    unsigned pool_count = sample->limited_pool_count + 1;
    return EVO_MIN((bounds->process_cpu_count + pool_count - 1) / pool_count, bounds->cpu_count);
}

static void apply_limit(struct evo_controller *controller,
                        const struct evo_controller_bounds *bounds, evo_limit_reason reason)
{
    size_t limit = clamp_to_bounds(EVO_MIN(controller->target, controller->ceiling.value), bounds);
    if (limit != controller->limit)
        controller->reason = reason;
    controller->limit = limit;
}

void evo_controller_init(struct evo_controller *controller,
                         const struct evo_controller_bounds *bounds)
{
    *controller = (struct evo_controller){0};
    evo_controller_set_bounds(controller, bounds);
}

void evo_controller_set_bounds(struct evo_controller *controller,
                               const struct evo_controller_bounds *bounds)
{
    size_t min_ceiling = EVO_MAX(2 * (size_t)bounds->cpu_count, MIN_CEILING);
    evo_ceiling_set_bounds(&controller->ceiling, clamp_to_bounds(min_ceiling, bounds),
                           bounds->max_limit);
    if (!controller->times.measurement_count && controller->reason == EVO_LIMIT_CONFIGURED)
        controller->target = bounds->cpu_count;
    apply_limit(controller, bounds, EVO_LIMIT_CONFIGURED);
}

static void add_cpu_window(struct evo_cpu_window *sum, const struct evo_cpu_window *window)
{
    sum->elapsed_ns += window->elapsed_ns;
    sum->process_cpu_ns += window->process_cpu_ns;
    sum->running_task_ns += window->running_task_ns;
    evo_task_times_add(&sum->times, &window->times);
}

static void clear_cpu_windows(struct evo_controller *controller)
{
    controller->short_window = controller->long_window = (struct evo_cpu_window){0};
}

static double get_idle_fraction(const struct evo_cpu_window *window,
                                const struct evo_controller_bounds *bounds)
{
    double available_ns = (double)window->elapsed_ns * bounds->process_cpu_count;
    return EVO_MAX(1 - (double)window->process_cpu_ns / available_ns, 0);
}

static double get_runnable_fraction(const struct evo_task_times *times)
{
    return EVO_MIN((double)times->runnable_ns / (double)EVO_MAX(times->wall_ns, 1), 1);
}

/* Applies CPUs x (1 + wait / compute) to the CPUs that the pool uses and those that are idle. The
 * first term equals the number of running tasks that do not wait for a CPU. That form is used
 * because an error in wait / compute then matters only while CPUs are idle. */
static size_t compute_target(const struct evo_controller *controller,
                             const struct evo_controller_bounds *bounds,
                             const struct evo_controller_sample *sample,
                             const struct evo_cpu_window *window)
{
    double tasks_per_cpu = evo_estimate_thread_count(&window->times, 1);
    double idle_cpu_count = get_idle_fraction(window, bounds) * bounds->process_cpu_count;
    double runnable_fraction = get_runnable_fraction(&window->times);
    double running_count = window->running_task_ns / (double)window->elapsed_ns;
    double busy_cpu_count = bounds->process_cpu_count - idle_cpu_count;
    /* Measuring a short task adds to its CPU time, so cap that at what the whole process used. The
     * process's clock is precise enough only if tasks block often. */
    if (tasks_per_cpu > 4 && busy_cpu_count > idle_cpu_count)
        tasks_per_cpu =
            EVO_MAX(tasks_per_cpu, running_count * (1 - runnable_fraction) / busy_cpu_count);
    /* The pool may claim an equal share from other pools, with the loops counted as one more. */
    double min_cpu_count = (double)bounds->process_cpu_count / (sample->limited_pool_count + 2);
    if (!sample->has_runnable_time && controller->saturated_count) {
        /* Waiting for a CPU looks like blocking, so assume more of it the longer no CPU is idle. */
        runnable_fraction = (1 << EVO_MIN(controller->saturated_count, 5)) / 64.0;
        idle_cpu_count = min_cpu_count = 0;
    }
    double task_count = running_count * (1 - runnable_fraction) + idle_cpu_count * tasks_per_cpu;
    task_count = EVO_MAX(task_count, min_cpu_count * tasks_per_cpu);
    task_count = EVO_MIN(task_count, bounds->cpu_count * tasks_per_cpu);
    /* Tasks unblock at random times, so the CPUs stay busy only if some tasks wait for one. Beside
     * other pools or processes, that headroom would take their CPU time instead. */
    if (sample->has_runnable_time && !controller->is_contended && !sample->limited_pool_count)
        task_count += EVO_MIN(HEADROOM_FRACTION * task_count * (1 - 1 / tasks_per_cpu),
                              MAX_HEADROOM_PER_CPU * (double)bounds->cpu_count);
    /* The kernel divides contended CPUs by thread, so use as many as a default fixed pool has. */
    size_t min_count = get_cpu_share(bounds, sample) * (controller->is_contended ? 2 : 1);
    return sample->blocked_count + EVO_MAX(round_to_count(task_count), min_count);
}

static void set_target(struct evo_controller *controller,
                       const struct evo_controller_bounds *bounds,
                       const struct evo_controller_sample *sample, size_t target)
{
    /* While more tasks run than the limit allows, the measurements do not describe that limit. */
    size_t max_target =
        sample->running_count > 2 * controller->limit
            ? controller->limit
            : EVO_MAX(MAX_GROWTH_FACTOR * controller->limit, controller->overloaded_target);
    controller->target = EVO_MIN(target, max_target);
    evo_limit_reason reason = EVO_LIMIT_TASKS_BLOCK;
    if (controller->target < controller->limit)
        reason = sample->limited_pool_count ? EVO_LIMIT_CPUS_SHARED : EVO_LIMIT_TASKS_COMPUTE;
    else if (controller->target <= (controller->is_contended ? 2 : 1) * (size_t)bounds->cpu_count)
        reason = controller->is_contended ? EVO_LIMIT_CPUS_CONTENDED : EVO_LIMIT_CPUS_IDLE;
    apply_limit(controller, bounds, reason);
}

/* Returns true if `short_window` shows so large a change that the target must follow at once. */
static bool apply_short_window(struct evo_controller *controller,
                               const struct evo_controller_bounds *bounds,
                               const struct evo_controller_sample *sample)
{
    const struct evo_cpu_window *window = &controller->short_window;
    size_t target = compute_target(controller, bounds, sample, window);
    bool must_grow = controller->target <= controller->ceiling.value && sample->is_limited &&
                     2 * target >= 3 * controller->limit &&
                     target > 2 * (size_t)bounds->cpu_count &&
                     get_idle_fraction(window, bounds) >= FAST_GROWTH_IDLE_FRACTION;
    if (!must_grow && 3 * target > controller->limit)
        return false;
    controller->times = window->times;
    set_target(controller, bounds, sample, target);
    return true;
}

static void apply_long_window(struct evo_controller *controller,
                              const struct evo_controller_bounds *bounds,
                              const struct evo_controller_sample *sample)
{
    const struct evo_cpu_window *window = &controller->long_window;
    double idle_fraction = get_idle_fraction(window, bounds);
    double runnable_fraction = get_runnable_fraction(&window->times);
    bool is_saturated = idle_fraction < SATURATED_IDLE_FRACTION;
    controller->saturated_count = is_saturated ? controller->saturated_count + 1 : 0;
    /* Contention ends at lower thresholds than it begins, because the added workers obtain more CPU
     * time. */
    double threshold_factor = controller->is_contended ? 0.4 : 1;
    controller->is_contended = idle_fraction > threshold_factor * CONTENDED_IDLE_FRACTION &&
                               runnable_fraction > threshold_factor * CONTENDED_RUNNABLE_FRACTION;
    /* A yield gives the rest of the time slice to any thread, so yield only while the CPUs are busy
     * with threads of this process. */
    controller->should_yield = idle_fraction < YIELD_IDLE_FRACTION && !controller->is_contended;
    controller->times = window->times;

    size_t target = compute_target(controller, bounds, sample, window);
    size_t difference = EVO_MAX(target, controller->target) - EVO_MIN(target, controller->target);
    if ((double)difference > TARGET_DEADBAND * (double)controller->target)
        set_target(controller, bounds, sample, target);
    controller->overloaded_target = 0;
}

static void update_target(struct evo_controller *controller,
                          const struct evo_controller_bounds *bounds,
                          const struct evo_controller_sample *sample)
{
    struct evo_cpu_window *short_window = &controller->short_window;
    const struct evo_cpu_window *long_window = &controller->long_window;
    double running_count = (double)(sample->running_count - sample->blocked_count);
    add_cpu_window(short_window, &(struct evo_cpu_window){
                                     sample->elapsed_ns, sample->process_cpu_ns,
                                     running_count * (double)sample->elapsed_ns, sample->times});
    if (short_window->elapsed_ns < SHORT_WINDOW_NS ||
        short_window->times.measurement_count < SHORT_WINDOW_MEASUREMENTS)
        return;
    /* The idle time of a window that is shorter than a task reflects only one phase of the task. */
    if (short_window->elapsed_ns < get_mean_unloaded_wall_ns(&short_window->times))
        return;
    if (apply_short_window(controller, bounds, sample)) {
        clear_cpu_windows(controller);
        return;
    }
    add_cpu_window(&controller->long_window, short_window);
    if (!controller->times.measurement_count)
        controller->times = short_window->times;
    *short_window = (struct evo_cpu_window){0};
    bool has_enough_measurements = long_window->times.measurement_count >= LONG_WINDOW_MEASUREMENTS;
    uint64_t min_elapsed_ns = has_enough_measurements ? LONG_WINDOW_NS : MAX_WINDOW_NS;
    if (sample->has_runnable_time)
        min_elapsed_ns = EVO_MAX(min_elapsed_ns,
                                 LONG_TASK_FACTOR * get_mean_unloaded_wall_ns(&long_window->times));
    if (long_window->elapsed_ns >= min_elapsed_ns) {
        apply_long_window(controller, bounds, sample);
        clear_cpu_windows(controller);
    }
}

/* Returns the limit that the blocked tasks justify, without waiting for their measurements. */
static size_t get_limit_for_blocked_tasks(const struct evo_controller_bounds *bounds,
                                          const struct evo_controller_sample *sample)
{
    return sample->blocked_count +
           EVO_MAX(get_cpu_share(bounds, sample),
                   sample->blocked_count == sample->running_count ? sample->blocked_count : 0);
}

static void replace_blocked_workers(struct evo_controller *controller,
                                    const struct evo_controller_bounds *bounds,
                                    const struct evo_controller_sample *sample)
{
    size_t target = get_limit_for_blocked_tasks(bounds, sample);
    if (!sample->is_limited || !sample->blocked_count || target <= controller->target)
        return;
    controller->target = target;
    apply_limit(controller, bounds, EVO_LIMIT_TASKS_BLOCK);
}

void evo_controller_handle_overload(struct evo_controller *controller,
                                    const struct evo_controller_bounds *bounds,
                                    size_t blocked_count)
{
    clear_cpu_windows(controller);
    controller->overloaded_target = EVO_MAX(controller->overloaded_target, controller->limit);
    controller->target = EVO_MIN(controller->target, blocked_count + bounds->cpu_count);
    apply_limit(controller, bounds, EVO_LIMIT_TASKS_COMPUTE);
}

/* Throughput says something about the ceiling only while the ceiling is what delays tasks. */
static void update_ceiling(struct evo_controller *controller,
                           const struct evo_controller_bounds *bounds,
                           const struct evo_controller_sample *sample)
{
    struct evo_ceiling *ceiling = &controller->ceiling;
    if (controller->limit < ceiling->value) {
        evo_ceiling_restart_window(ceiling);
    } else if (sample->is_limited && controller->was_limited) {
        evo_ceiling_record_throughput(
            ceiling, (struct evo_throughput){sample->elapsed_ns, sample->completed_count});
        apply_limit(controller, bounds,
                    ceiling->value < controller->limit ? EVO_LIMIT_NO_GAIN : EVO_LIMIT_TASKS_BLOCK);
    }
}

/* Returns the limit that ends a stall, or 0 if the limit should not change yet. */
static size_t get_limit_for_stall(const struct evo_controller *controller,
                                  const struct evo_controller_bounds *bounds,
                                  const struct evo_controller_sample *sample)
{
    uint64_t interval_ns = controller->stall_ns - controller->last_stall_growth_ns;
    if (sample->running_count < controller->limit || interval_ns < EVO_BLOCKED_STALL_NS)
        return 0;
    size_t limit = get_limit_for_blocked_tasks(bounds, sample);
    if (sample->blocked_count && limit > sample->running_count)
        return limit;
    /* The tasks either compute for a long time, or busy-wait for a queued task. */
    return controller->stall_ns >= EVO_COMPUTING_STALL_NS &&
                   interval_ns >= controller->last_stall_growth_ns
               ? sample->running_count + 1
               : 0;
}

static void handle_stall(struct evo_controller *controller,
                         const struct evo_controller_bounds *bounds,
                         const struct evo_controller_sample *sample)
{
    if (sample->completed_count || !sample->is_limited || !controller->was_limited) {
        controller->stall_ns = controller->last_stall_growth_ns = 0;
        return;
    }
    controller->stall_ns += sample->elapsed_ns;
    size_t limit = EVO_MIN(get_limit_for_stall(controller, bounds, sample), bounds->max_limit);
    if (limit <= controller->limit)
        return;
    controller->last_stall_growth_ns = controller->stall_ns;
    controller->target = EVO_MAX(controller->target, limit);
    evo_ceiling_handle_stall(&controller->ceiling, limit);
    apply_limit(controller, bounds, EVO_LIMIT_STALLED);
}

void evo_controller_update(struct evo_controller *controller,
                           const struct evo_controller_bounds *bounds,
                           const struct evo_controller_sample *sample)
{
    update_ceiling(controller, bounds, sample);
    update_target(controller, bounds, sample);
    replace_blocked_workers(controller, bounds, sample);
    handle_stall(controller, bounds, sample);
    controller->was_limited = sample->is_limited;
}
