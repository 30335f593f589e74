#include "pool/ceiling.h"

#include "os/clock.h"
#include "os/compiler.h"

enum {
    /* A window has at least this duration, this many completions, and two for each running task. */
    MIN_WINDOW_NS = 8000000,
    MIN_WINDOW_COMPLETIONS = 48,
    /* A trial with no significant result ends after this multiple of the minimum window. */
    LONG_WINDOW_FACTOR = 4,
    MIN_PAUSE_NS = 250000000,
    MAX_PAUSE_FACTOR = 64
};

/* The throughput ratios at which a lower value is kept, and a higher one is partly kept. */
static const double MIN_RETAINED_THROUGHPUT = 0.92, MIN_PARTIAL_GAIN = 1.08;
/* A rate that has changed by this factor indicates a different load. */
static const double LOAD_CHANGE_FACTOR = 1.5;
/* A lower value is tried only if `value` is at least this multiple of `min_value`. A smaller step
 * saves few threads, and the throughput that it costs is too small to end the trial early. */
static const double MIN_REDUCTION_FACTOR = 1.5;

static void set_value(struct evo_ceiling *ceiling, size_t value)
{
    /* The tasks that are running started under the previous value. */
    ceiling->warmup_count = EVO_MAX(value, ceiling->value);
    ceiling->value = value;
    ceiling->window = (struct evo_throughput){0};
}

void evo_ceiling_restart_window(struct evo_ceiling *ceiling)
{
    set_value(ceiling, ceiling->value);
}

void evo_ceiling_set_bounds(struct evo_ceiling *ceiling, size_t min_value, size_t max_value)
{
    size_t value = EVO_MIN(EVO_MAX(ceiling->value, min_value), max_value);
    *ceiling = (struct evo_ceiling){.min_value = min_value,
                                    .max_value = max_value,
                                    .confirmed_task_rate = ceiling->confirmed_task_rate};
    set_value(ceiling, value);
}

static double get_rate(const struct evo_throughput *throughput)
{
    return (double)throughput->completed_count / (double)throughput->elapsed_ns;
}

static bool is_window_complete(const struct evo_ceiling *ceiling, uint64_t length_factor)
{
    uint64_t min_count = EVO_MAX(2 * ceiling->value, MIN_WINDOW_COMPLETIONS);
    return ceiling->window.completed_count >= length_factor * min_count &&
           ceiling->window.elapsed_ns >= length_factor * MIN_WINDOW_NS;
}

/* Returns true if `gain` is at least 1.5 standard errors from `threshold`, for completions that
 * follow a Poisson process. */
static bool is_significant(const struct evo_ceiling *ceiling, double gain, double threshold)
{
    double difference = (gain - threshold) / threshold;
    double variance =
        1 / (double)ceiling->base.completed_count + 1 / (double)ceiling->window.completed_count;
    return difference * difference > 1.5 * 1.5 * variance;
}

static void begin_trial(struct evo_ceiling *ceiling)
{
    size_t value = ceiling->value;
    double task_rate = get_rate(&ceiling->window) / (double)value;
    /* Tasks that take longer than they did may be queueing for a saturated resource. */
    bool is_slower = task_rate * LOAD_CHANGE_FACTOR < ceiling->confirmed_task_rate;
    if (is_slower && !ceiling->has_rate_dropped) {
        /* The load changed during `window`, which therefore cannot serve as `base`. */
        ceiling->has_rate_dropped = true;
        evo_ceiling_restart_window(ceiling);
        return;
    }
    ceiling->has_rate_dropped = is_slower;
    bool should_halve = (double)value >= MIN_REDUCTION_FACTOR * (double)ceiling->min_value &&
                        (is_slower || ceiling->confirmed_task_rate <= 0);
    size_t trial_value = should_halve ? EVO_MAX(value / 2, ceiling->min_value)
                                      : EVO_MIN(2 * value, ceiling->max_value);
    ceiling->base = ceiling->window;
    ceiling->base_value = trial_value == value ? 0 : value;
    set_value(ceiling, trial_value);
}

static void revert_lower_value(struct evo_ceiling *ceiling)
{
    ceiling->confirmed_task_rate = get_rate(&ceiling->base) / (double)ceiling->base_value;
    set_value(ceiling, ceiling->base_value);
    ceiling->base_value = 0;
}

static void evaluate_lower_value(struct evo_ceiling *ceiling, double gain)
{
    bool is_final = is_window_complete(ceiling, LONG_WINDOW_FACTOR);
    if (gain < MIN_RETAINED_THROUGHPUT &&
        (is_final || is_significant(ceiling, gain, MIN_RETAINED_THROUGHPUT)))
        revert_lower_value(ceiling);
    else if (is_final)
        ceiling->base_value = 0;
}

/* A higher value is kept if it gives a third of the proportional gain. */
static void evaluate_higher_value(struct evo_ceiling *ceiling, double gain)
{
    size_t value = ceiling->base_value;
    double threshold = 1 + ((double)ceiling->value / (double)value - 1) / 3;
    if (!is_window_complete(ceiling, LONG_WINDOW_FACTOR) &&
        !(gain > threshold && is_significant(ceiling, gain, threshold)))
        return;
    ceiling->base_value = 0;
    if (gain > threshold) {
        ceiling->confirmed_task_rate = get_rate(&ceiling->window) / (double)ceiling->value;
        ceiling->backoff_ns = 0;
        return;
    }
    if (!ceiling->backoff_ns) {
        /* The resource is saturated, perhaps far below `value`, so halving is tried next. */
        ceiling->confirmed_task_rate = 0;
    } else if (gain > MIN_PARTIAL_GAIN) {
        /* The resource saturates a little above `value`. Only a repeated trial has a `base` that is
         * long enough to show that. */
        value = EVO_MIN((size_t)((double)value * gain * gain), ceiling->value);
        ceiling->confirmed_task_rate = get_rate(&ceiling->window) / (double)value;
    }
    set_value(ceiling, value);
    ceiling->pause_ns = ceiling->backoff_ns = EVO_MIN(
        EVO_MAX(2 * ceiling->backoff_ns, MIN_PAUSE_NS), (uint64_t)MAX_PAUSE_FACTOR * MIN_PAUSE_NS);
}

static void end_pause_if_load_changed(struct evo_ceiling *ceiling, double gain)
{
    if (!is_window_complete(ceiling, LONG_WINDOW_FACTOR))
        return;
    if (gain > LOAD_CHANGE_FACTOR || gain * LOAD_CHANGE_FACTOR < 1)
        ceiling->pause_ns = ceiling->backoff_ns = 0;
    ceiling->window = (struct evo_throughput){0};
}

void evo_ceiling_record_throughput(struct evo_ceiling *ceiling, struct evo_throughput throughput)
{
    ceiling->pause_ns = evo_get_elapsed_ns(throughput.elapsed_ns, ceiling->pause_ns);
    if (ceiling->warmup_count) {
        ceiling->warmup_count -= EVO_MIN(throughput.completed_count, ceiling->warmup_count);
        return;
    }
    ceiling->window.elapsed_ns += throughput.elapsed_ns;
    ceiling->window.completed_count += throughput.completed_count;
    if (!is_window_complete(ceiling, 1))
        return;
    if (ceiling->base_value || ceiling->pause_ns) {
        double gain = get_rate(&ceiling->window) / get_rate(&ceiling->base);
        if (ceiling->pause_ns)
            end_pause_if_load_changed(ceiling, gain);
        else if (ceiling->value < ceiling->base_value)
            evaluate_lower_value(ceiling, gain);
        else
            evaluate_higher_value(ceiling, gain);
    }
    if (!ceiling->base_value && !ceiling->pause_ns &&
        is_window_complete(ceiling, ceiling->backoff_ns ? LONG_WINDOW_FACTOR : 1))
        begin_trial(ceiling);
}

void evo_ceiling_handle_stall(struct evo_ceiling *ceiling, size_t limit)
{
    if (ceiling->base_value > ceiling->value) {
        revert_lower_value(ceiling);
    } else if (limit > ceiling->value) {
        ceiling->base_value = 0;
        ceiling->confirmed_task_rate = 0;
        ceiling->pause_ns = 0;
        set_value(ceiling, limit);
    }
}
