/* A wake descriptor, which any thread can make readable: an eventfd, or a pipe where there is none.
 * A delayed wake descriptor is a timerfd, which becomes readable `delay_us` after it is
 * signalled. */
#ifndef EVO_OS_WAKEFD_H
#define EVO_OS_WAKEFD_H

#include <stdbool.h>

struct evo_wakefd {
    int read_end, write_end;
};

int evo_wakefd_open(struct evo_wakefd *wake);
/* If this fails, as it does outside Linux or in a sandbox, both descriptors of `wake` are -1 and
 * evo_wakefd_signal_delayed() returns false. */
int evo_wakefd_open_delayed(struct evo_wakefd *wake);
/* Replaces the descriptors of `wake` with new ones that have the same numbers, so that a forked
 * child shares none with its parent. */
int evo_wakefd_reopen(const struct evo_wakefd *wake, int (*open_wakefd)(struct evo_wakefd *));
void evo_wakefd_close(const struct evo_wakefd *wake);
void evo_wakefd_signal(const struct evo_wakefd *wake);
bool evo_wakefd_signal_delayed(const struct evo_wakefd *wake, unsigned delay_us);
void evo_wakefd_clear(const struct evo_wakefd *wake);

/* Each write to an eventfd produces a new edge, and its counter never overflows in practice, so an
 * edge-triggered reader does not have to clear it. */
static inline bool evo_wakefd_supports_edge_trigger(const struct evo_wakefd *wake)
{
    return wake->read_end == wake->write_end;
}

#endif
