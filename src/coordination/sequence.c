/* Sequences. evo_in_sequence() wraps a future, as evo_timeout() does. The wrapper resumes once the
 * wrapped future has resolved and the wrapper's entry is the first of the sequence. The entry is
 * removed when the chain ends. Only the loop thread accesses a sequence.
 *
 * The chains behind an abandoned chain keep their positions, and count as abandoned too. */
#include "future/wrapper.h"

#include <evoffload/coordination.h>

struct evo_sequence {
    evo_bridge *bridge;
    struct evo_link entries;
    struct evo_teardown_hook teardown_hook; /* Registered while `entries` is not empty. */
    bool is_freed;                          /* Free the sequence once `entries` is empty. */
};

struct sequence_entry {
    struct evo_link link;
    evo_sequence *sequence; /* NULL once the entry has been removed. */
    evo_future *future;
    bool is_blocked; /* `future` has its result, and waits only for earlier entries. */
};

static void unblock_entry(struct sequence_entry *entry)
{
    if (entry->is_blocked)
        evo_future_end_wait(entry->future);
    entry->is_blocked = false;
}

/* May free `sequence`. */
static void on_sequence_empty(evo_sequence *sequence)
{
    evo_list_remove(&sequence->teardown_hook.link);
    if (sequence->is_freed)
        free(sequence);
}

/* May free the sequence. */
static void remove_from_sequence(struct sequence_entry *entry)
{
    evo_sequence *sequence = entry->sequence;
    entry->sequence = NULL;
    evo_list_remove(&entry->link);
    if (evo_list_is_empty(&sequence->entries))
        on_sequence_empty(sequence);
    else
        unblock_entry(EVO_CONTAINER_OF(sequence->entries.next, struct sequence_entry, link));
}

static bool is_predecessor_abandoned(const struct sequence_entry *entry)
{
    if (!entry->sequence || entry->link.prev == &entry->sequence->entries)
        return false;
    evo_future *predecessor =
        EVO_CONTAINER_OF(entry->link.prev, struct sequence_entry, link)->future;
    return evo_future_get_outermost(predecessor)->is_abandoned;
}

static void check_predecessor(evo_future *future)
{
    if (is_predecessor_abandoned(future->wait_state))
        evo_future_abandon_wait(future);
}

/* Schedules check_predecessor() for the entry that follows `entry`. */
static void post_successor(const struct sequence_entry *entry)
{
    if (entry->sequence && entry->link.next != &entry->sequence->entries)
        evo_future_post(EVO_CONTAINER_OF(entry->link.next, struct sequence_entry, link)->future);
}

/* The `done` of a wrapped future; see wrapper.h. */
static void on_sequenced_chain_changed(int status, void *arg)
{
    struct sequence_entry *entry = arg;
    if (status == EVO_EPENDING) {
        post_successor(entry);
        return;
    }
    if (entry->sequence)
        remove_from_sequence(entry);
    free(entry);
}

/* evo_bridge_free() runs every pending callback, but a chain that is unsealed or has an abandoned
 * task does not end. So the teardown stops enforcing the order. */
static void remove_all_entries(struct evo_teardown_hook *teardown_hook)
{
    evo_sequence *sequence = EVO_CONTAINER_OF(teardown_hook, evo_sequence, teardown_hook);
    EVO_LIST_FOR_EACH (link, &sequence->entries) {
        struct sequence_entry *entry = EVO_CONTAINER_OF(link, struct sequence_entry, link);
        entry->sequence = NULL;
        evo_list_remove(link);
        unblock_entry(entry);
    }
    on_sequence_empty(sequence);
}

evo_sequence *evo_sequence_new(evo_bridge *bridge)
{
    int status = evo_bridge_check_open(bridge, __func__);
    evo_sequence *sequence = status ? NULL : malloc(sizeof *sequence);
    if (!sequence)
        return evo_fail_with_errno(status ? status : -ENOMEM);
    *sequence = (evo_sequence){.bridge = bridge, .teardown_hook.cancel = remove_all_entries};
    evo_list_init(&sequence->entries);
    return sequence;
}

void evo_sequence_free(evo_sequence *sequence)
{
    if (sequence && !evo_list_is_empty(&sequence->entries))
        sequence->is_freed = true;
    else
        free(sequence);
}

static bool is_earlier_entry(const evo_future *wrapped, const struct sequence_entry *entry)
{
    const struct sequence_entry *other_entry = wrapped->done_arg;
    return wrapped->done == on_sequenced_chain_changed &&
           other_entry->sequence == entry->sequence &&
           other_entry->future->sequence_number < entry->future->sequence_number;
}

/* Returns true if an earlier entry is removed only after the future of `entry` has ended. */
static bool is_inside_earlier_chain(const struct sequence_entry *entry)
{
    for (const evo_future *ancestor = entry->future; ancestor; ancestor = ancestor->parent)
        for (const evo_future *wrapped = ancestor->outer ? NULL : ancestor; wrapped;
             wrapped = wrapped->inner)
            if (is_earlier_entry(wrapped, entry))
                return true;
    return false;
}

static struct evo_wait_info describe_sequence_wait(const evo_future *future)
{
    const struct sequence_entry *entry = future->wait_state;
    return (struct evo_wait_info){entry->is_blocked ? "earlier chains of a sequence" : NULL, NULL};
}

static void on_sequenced_future_resolved(evo_future *future, evo_future *inner)
{
    struct sequence_entry *entry = future->wait_state;
    evo_sequence *sequence = entry->sequence;
    evo_future_move_result(future, inner);
    entry->is_blocked = true;
    if (!sequence || sequence->entries.next == &entry->link) {
        unblock_entry(entry);
    } else if (is_inside_earlier_chain(entry)) {
        future->status =
            evo_log_error_status(-EDEADLK, "evo_in_sequence",
                                 "future %p is part of a chain that precedes it in sequence %p",
                                 (void *)future, (void *)sequence);
        post_successor(entry);
        remove_from_sequence(entry);
        unblock_entry(entry);
        evo_value_destroy(&future->value);
    }
}

evo_future *evo_in_sequence(evo_future *future, evo_sequence *sequence)
{
    static const struct evo_wait_ops sequence_wait_ops = {.on_child_resolved =
                                                              on_sequenced_future_resolved,
                                                          .resume = check_predecessor,
                                                          .describe = describe_sequence_wait};
    future = evo_future_check_unsealed(future, __func__);
    if (!future)
        return NULL;
    evo_bridge *bridge = evo_future_get_bridge(future);
    if (!sequence)
        return evo_future_poison(future, EVO_INVALID("sequence is NULL"));
    if (sequence->bridge != bridge)
        return evo_future_poison(future,
                                 EVO_INVALID("sequence belongs to bridge %p, but future to %p",
                                             (void *)sequence->bridge, (void *)bridge));
    if (evo_bridge_is_closing(bridge))
        return future;
    struct sequence_entry *entry = malloc(sizeof *entry);
    evo_future *outer = entry ? evo_future_new_from(future) : NULL;
    if (!outer) {
        free(entry);
        return evo_future_poison(future, -ENOMEM);
    }
    *entry = (struct sequence_entry){.sequence = sequence, .future = outer};
    if (evo_list_is_empty(&sequence->entries))
        evo_list_append(&bridge->teardown_hooks, &sequence->teardown_hook.link);
    evo_list_append(&sequence->entries, &entry->link);
    future->done = on_sequenced_chain_changed;
    future->done_arg = entry;
    outer->wait = &sequence_wait_ops;
    outer->wait_state = entry;
    evo_future_wrap(outer, future);
    if (is_predecessor_abandoned(entry))
        evo_future_post(outer);
    return outer;
}
