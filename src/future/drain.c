/* Tracks the futures that may still submit work to any pool, and therefore delay a drain.
 *
 * A future is open from its creation until it is cancelled, waits for abandoned work, or is
 * sealed and has no loop callback left to run. It never reopens. `chains->open_futures` is sorted
 * by `drain_epoch`, and the bridge publishes the epoch of the first; see bridge/drain.h. */
#include "bridge/drain.h"

#include "future/future.h"

static unsigned get_link_epoch(struct evo_link *link)
{
    return EVO_CONTAINER_OF(link, evo_future, open_link)->drain_epoch;
}

/* Returns the link after which a future with `epoch` belongs. The search runs only if the list has
 * both an older and a newer epoch, which requires a chain that has outlived two drains. */
static struct evo_link *find_previous_link(struct evo_link *list, unsigned epoch)
{
    struct evo_link *previous = list->prev;
    if (previous == list || !evo_epoch_precedes(get_link_epoch(list->next), epoch))
        return list;
    while (evo_epoch_precedes(epoch, get_link_epoch(previous)))
        previous = previous->prev;
    return previous;
}

void evo_future_mark_open(evo_future *future, evo_future *source)
{
    struct evo_link *list = &future->chains->open_futures;
    future->drain_epoch = source ? source->drain_epoch : evo_get_drain_epoch();
    future->origin_epoch = source ? source->origin_epoch : future->chains->callback_origin_epoch;
    if (!future->origin_epoch)
        future->origin_epoch = future->drain_epoch;
    struct evo_link *previous = source && source->is_open
                                    ? &source->open_link
                                    : find_previous_link(list, future->drain_epoch);
    evo_list_append(previous->next, &future->open_link);
    future->is_open = true;
    if (previous == list)
        evo_bridge_lower_oldest_epoch(evo_future_get_bridge(future), future->drain_epoch);
}

void evo_future_mark_closed(evo_future *future)
{
    if (!future->is_open)
        return;
    struct evo_link *list = &future->chains->open_futures;
    bool was_first = list->next == &future->open_link;
    future->is_open = false;
    evo_list_remove(&future->open_link);
    if (!was_first)
        return;
    unsigned oldest_epoch = evo_list_is_empty(list) ? 0 : get_link_epoch(list->next);
    if (oldest_epoch != future->drain_epoch)
        evo_bridge_raise_oldest_epoch(evo_future_get_bridge(future), oldest_epoch);
}

/* Uses `origin_epoch`, because a chain that restarts itself from its final callback would otherwise
 * escape the deadline of evo_shutdown_all() and keep its loop running. */
bool evo_future_is_interruptible(const evo_future *future, unsigned exempt_epoch)
{
    return !exempt_epoch || evo_epoch_precedes(future->origin_epoch, exempt_epoch);
}
