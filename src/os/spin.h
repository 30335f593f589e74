/* Decides whether an idle thread should spin before it sleeps.
 *
 * A spin that finds work adds the cost of the avoided sleep to `budget_ns`, and every spin
 * subtracts its duration. Spinning stops when the budget is 0, so over time it uses no more CPU
 * than sleeping, whatever makes the spins fail.
 */
#ifndef EVO_OS_SPIN_H
#define EVO_OS_SPIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct evo_spin {
    int64_t budget_ns;
    uint64_t limit_ns; /* The duration of the next spin; 0 means do not spin. */
    unsigned short_sleep_count;
    bool is_supported;
    bool is_enabled;
};

void evo_spin_init(struct evo_spin *spin, int cpu_count);
/* Records a spin that found `found_count` of `in_flight_count` tasks. The saving is smaller with
 * many tasks in flight: a sleep would have delayed none of them, and its cost would have been
 * amortized. */
void evo_spin_record(struct evo_spin *spin, uint64_t spin_ns, size_t found_count,
                     size_t in_flight_count);
void evo_spin_record_sleep(struct evo_spin *spin, uint64_t sleep_ns);

#endif
