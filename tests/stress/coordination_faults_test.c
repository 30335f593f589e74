/* Fault injection for keyed mutexes, sequences, batchers and single-flight groups. */
#include "stress/fault_run.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static evo_future *submit_empty_task(evo_bridge *bridge, void *arg)
{
    struct fault_run *fault_run = arg;
    return evo_submit(bridge, fault_run->pool, do_nothing, NULL);
}

SCENARIO(a_fault_leaves_no_key_locked)
{
    evo_keyed_mutex *mutex = evo_keyed_mutex_new(0);
    if (!check_created(fault_run, mutex))
        return;
    for (int i = 0; i < 3; i++)
        track_future(fault_run, evo_with_key(fault_run->bridge, mutex, "key", 3, submit_empty_task,
                                             fault_run));
    evo_keyed_mutex_free(mutex);
}

static evo_future *start_ready_chain(evo_bridge *bridge, void *unused)
{
    (void)unused;
    return evo_ready(bridge, 0, NULL, NULL);
}

SCENARIO(a_keyed_mutex_works_if_its_table_cannot_grow)
{
    enum { KEY_COUNT = 66 }; /* More than the table's initial number of buckets. */
    evo_keyed_mutex *mutex = evo_keyed_mutex_new(0);
    if (!check_created(fault_run, mutex))
        return;
    for (int key = 0; key < KEY_COUNT; key++)
        track_future(fault_run, evo_with_key(fault_run->bridge, mutex, &key, sizeof key,
                                             start_ready_chain, NULL));
    evo_keyed_mutex_free(mutex);
}

SCENARIO(a_fault_does_not_block_a_sequence)
{
    evo_sequence *sequence = evo_sequence_new(fault_run->bridge);
    if (!check_created(fault_run, sequence))
        return;
    for (int i = 0; i < 3; i++)
        track_future(fault_run,
                     evo_in_sequence(submit_empty_task(fault_run->bridge, fault_run), sequence));
    evo_sequence_free(sequence);
}

static int accept_items(evo_task *task, void *const *items, int *statuses, size_t count, void *arg)
{
    (void)task, (void)items, (void)arg;
    memset(statuses, 0, count * sizeof *statuses);
    return 0;
}

SCENARIO(each_batched_item_succeeds_or_returns_the_injected_error)
{
    evo_batcher *batcher = evo_batcher_new(fault_run->pool, accept_items, NULL,
                                           &(evo_batcher_config){.max_batch_size = 2});
    if (!check_created(fault_run, batcher))
        return;
    for (int i = 0; i < 3; i++)
        track_future(fault_run, evo_batch(fault_run->bridge, batcher, NULL));
    evo_batcher_free(batcher);
}

static void *copy_integer(const void *integer)
{
    int *copy = malloc(sizeof *copy);
    return copy ? memcpy(copy, integer, sizeof *copy) : NULL;
}

static int load_integer(evo_task *task, const void *key, size_t key_length, void *arg)
{
    (void)key_length, (void)arg;
    void *value = copy_integer(key);
    evo_task_set_value(task, value, free);
    return value ? 0 : -ENOMEM;
}

SCENARIO(each_caller_of_a_load_succeeds_or_returns_the_injected_error)
{
    evo_single_flight *flight = evo_single_flight_new(
        load_integer, NULL, &(evo_single_flight_config){.copy_value = copy_integer});
    if (!check_created(fault_run, flight))
        return;
    for (int i = 0; i < 3; i++)
        track_future(fault_run, evo_load_once(fault_run->bridge, fault_run->pool, flight, &(int){7},
                                              sizeof(int)));
    evo_single_flight_free(flight);
}
