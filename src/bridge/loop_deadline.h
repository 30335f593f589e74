/* Ends the work that would keep a loop running after every pool has stopped, such as a chain that
 * waits for a timer or a promise. */
#ifndef EVO_BRIDGE_LOOP_DEADLINE_H
#define EVO_BRIDGE_LOOP_DEADLINE_H

#include <stdint.h>

struct evo_deadline_group;

/* Makes every bridge call the `interrupt` of its teardown hooks at `deadline_ns`, which may be
 * EVO_NO_DEADLINE. The deadline keeps no loop running, and the caller waits for none. Returns a
 * group to pass to evo_deadline_group_close(), or NULL without setting any deadline. */
struct evo_deadline_group *evo_set_loop_deadlines(uint64_t deadline_ns);
/* Exempts the work that starts after this call from the deadline, and releases `group`. */
void evo_deadline_group_close(struct evo_deadline_group *group);

#endif
