#include "os/spin.h"

#include "os/compiler.h"
#include "os/cpu.h"

enum {
    MAX_SPIN_NS = 50000,
    SLEEP_COST_NS = 10000,
    /* With at most this many tasks in flight, the peer thread becomes idle while this one sleeps.
     */
    LOW_IN_FLIGHT_COUNT = 4,
    MAX_BUDGET_NS = 400000,
    /* Spinning resumes with a budget for several failed spins, because the peer thread needs time
       to start spinning too. */
    RESUME_BUDGET_NS = 200000,
    /* Only a sleep this short suggests that a spin would have found work. */
    SHORT_SLEEP_NS = 200000,
    REFILL_NS = 700,
    /* A short periodic spin detects that the peer thread has started spinning. */
    PROBE_NS = 2000,
    SLEEPS_PER_PROBE = 4
};

static void adjust_budget(struct evo_spin *spin, int64_t delta_ns)
{
    spin->budget_ns = EVO_MAX(0, EVO_MIN(spin->budget_ns + delta_ns, MAX_BUDGET_NS));
    spin->is_enabled = spin->budget_ns >= (spin->is_enabled ? 1 : RESUME_BUDGET_NS);
    spin->limit_ns = spin->is_enabled ? MAX_SPIN_NS : 0;
}

void evo_spin_init(struct evo_spin *spin, int cpu_count)
{
    *spin = (struct evo_spin){.is_supported = evo_cpu_can_spin(cpu_count)};
    adjust_budget(spin, spin->is_supported ? RESUME_BUDGET_NS : 0);
}

void evo_spin_record(struct evo_spin *spin, uint64_t spin_ns, size_t found_count,
                     size_t in_flight_count)
{
    /* Time beyond MAX_SPIN_NS was spent preempted, not spinning. */
    int64_t cost_ns = (int64_t)EVO_MIN(spin_ns, MAX_SPIN_NS);
    size_t weighted_count = found_count * LOW_IN_FLIGHT_COUNT;
    int64_t saved_ns = weighted_count && weighted_count >= in_flight_count
                           ? SLEEP_COST_NS
                           : (int64_t)(SLEEP_COST_NS * weighted_count / (in_flight_count + 1));
    adjust_budget(spin, saved_ns - cost_ns);
    if (saved_ns > cost_ns && !spin->is_enabled)
        spin->limit_ns = PROBE_NS;
}

void evo_spin_record_sleep(struct evo_spin *spin, uint64_t sleep_ns)
{
    if (!spin->is_supported || sleep_ns > SHORT_SLEEP_NS)
        return;
    adjust_budget(spin, REFILL_NS);
    if (!spin->is_enabled && ++spin->short_sleep_count % SLEEPS_PER_PROBE == 0)
        spin->limit_ns = PROBE_NS;
}
