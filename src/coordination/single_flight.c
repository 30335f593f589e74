/* Single-flight groups. Each caller is an operation that waits for a load. The load is a pool task
 * that belongs to no loop, so a stopped loop delays only its own callers, and a load that hangs
 * after its callers have left blocks only its worker. */
#include "coordination/single_flight.h"

#include "bridge/drain.h"
#include "coordination/key_table.h"
#include "coordination/shared_object.h"
#include "future/operation.h"
#include "pool/task.h"

#include <stdalign.h>

struct evo_single_flight {
    struct evo_shared_object shared; /* Each load has a reference. */
    evo_load_fn load;
    void *arg;
    evo_single_flight_config config;
    struct evo_key_table loads; /* The loads that a caller can join. Guarded by the lock. */
};

struct shared_load {
    struct evo_item item; /* Has references to its pool and its context. */
    evo_single_flight *flight;
    /* The flight's lock guards these fields. */
    enum { LOAD_QUEUED, LOAD_STARTED } state;
    struct evo_link callers; /* Those that have their value come last. */
    size_t caller_count;
    size_t ref_count; /* One for each caller, plus one until `item` is delivered. */
    bool is_in_table;
    bool is_shared; /* A second caller has joined, so no caller's deadline may shed the load. */
    struct evo_key_entry entry;
    alignas(max_align_t) char key[];
};

struct load_caller {
    struct evo_operation operation;
    struct shared_load *load;
    struct evo_link
        link; /* Guarded by the flight's lock. The thread that unlinks it completes it. */
    unsigned epoch;
    bool has_value;
    int status;
    struct evo_value value;
};

evo_single_flight *evo_single_flight_new(evo_load_fn load, void *arg,
                                         const evo_single_flight_config *config)
{
    evo_single_flight_config settings = config ? *config : (evo_single_flight_config){0};
    int status = load ? EVO_CHECK_RESERVED(&settings, __func__) : EVO_INVALID("load is NULL");
    evo_single_flight *flight = status ? NULL : malloc(sizeof *flight);
    if (!status)
        status = flight ? evo_key_table_init(&flight->loads) : -ENOMEM;
    if (status) {
        free(flight);
        return evo_fail_with_errno(status);
    }
    if (!settings.max_callers)
        settings.max_callers = EVO_DEFAULT_MAX_WAITERS;
    evo_shared_object_init(&flight->shared, NULL);
    flight->load = load;
    flight->arg = arg;
    flight->config = settings;
    return flight;
}

void evo_single_flight_free(evo_single_flight *flight)
{
    if (flight)
        evo_shared_object_unref(&flight->shared);
}

bool evo_single_flight_is_inherited(const evo_single_flight *flight)
{
    return evo_shared_object_is_inherited(&flight->shared);
}

static struct load_caller *get_load_caller(struct evo_link *link)
{
    return EVO_CONTAINER_OF(link, struct load_caller, link);
}

/* Prevents further callers from joining `load`. Requires the flight's lock. */
static void close_load(struct shared_load *load)
{
    if (load->is_in_table)
        evo_key_table_remove(&load->flight->loads, &load->entry);
    load->is_in_table = false;
}

static void unref_load_and_unlock(struct shared_load *load)
{
    struct evo_shared_object *shared = &load->flight->shared;
    if (--load->ref_count) {
        evo_shared_object_unlock(shared);
        return;
    }
    evo_shared_object_unref_and_unlock(shared);
    evo_pool_unref(load->item.pool);
    free(load);
}

/* Completes every caller, with `status` unless it has an error of its own. Requires the flight's
 * lock, and releases it while it wakes the loops. */
static void notify_load_callers(struct shared_load *load, int status)
{
    close_load(load);
    while (!evo_list_is_empty(&load->callers)) {
        struct load_caller *caller = get_load_caller(load->callers.next);
        evo_list_remove(&caller->link);
        evo_shared_object_unlock(&load->flight->shared);
        if (!caller->status)
            caller->status = status;
        /* No bridge counts the load as its abandoned task. */
        if (load->item.state == EVO_ITEM_LATE)
            evo_operation_notify(&caller->operation);
        else
            evo_bridge_send_completion(caller->operation.bridge, &load->item,
                                       &caller->operation.message);
        evo_shared_object_lock(&load->flight->shared);
    }
}

static void deliver_load(struct evo_item *item)
{
    struct shared_load *load = (struct shared_load *)item;
    /* Release the context first, so that a chain that is still waiting drops the last reference on
     * its loop. */
    if (item->context)
        evo_context_unref(item->context);
    evo_shared_object_lock(&load->flight->shared);
    notify_load_callers(load, item->status);
    unref_load_and_unlock(load);
}

/* Completes the callers of a running load whose pool is stopping, because it may never return. */
static void cancel_load_callers(void *arg)
{
    struct shared_load *load = arg;
    evo_shared_object_lock(&load->flight->shared);
    close_load(load);
    EVO_LIST_FOR_EACH (link, &load->callers) {
        evo_list_remove(link);
        get_load_caller(link)->status = EVO_ECANCELED;
        evo_operation_notify(&get_load_caller(link)->operation);
    }
    evo_shared_object_unlock(&load->flight->shared);
}

static void abandon_load(struct evo_item *item)
{
    cancel_load_callers(item);
}

/* This function and the next require the flight's lock. */
static bool is_caller_without_value(const struct shared_load *load, struct evo_link *link)
{
    return link != &load->callers && !get_load_caller(link)->has_value;
}

/* Moves `*value` to the first caller that has none, if there is one. */
static void move_value_to_caller(struct shared_load *load, struct evo_value *value, int status)
{
    struct evo_link *link = load->callers.next;
    if (!is_caller_without_value(load, link))
        return;
    struct load_caller *caller = get_load_caller(link);
    caller->has_value = true;
    caller->value = evo_value_take(value);
    caller->status = status;
    evo_list_remove(link);
    evo_list_append(&load->callers, link);
}

/* Closes `load`, and gives `value` to its last caller and a copy to each of the others. Callers may
 * leave while `copy_value` runs, because it may never return. */
static void distribute_value(struct shared_load *load, struct evo_value value)
{
    struct evo_shared_object *shared = &load->flight->shared;
    void *(*copy_value)(const void *) = load->flight->config.copy_value;
    struct evo_value copy = {0};
    evo_shared_object_lock(shared);
    close_load(load);
    while (is_caller_without_value(load, load->callers.next) &&
           is_caller_without_value(load, load->callers.next->next)) {
        copy = value;
        if (copy_value && value.pointer) {
            evo_shared_object_unlock(shared);
            copy.pointer = copy_value(value.pointer);
            evo_shared_object_lock(shared);
        }
        move_value_to_caller(load, &copy, value.pointer && !copy.pointer ? -ENOMEM : 0);
    }
    move_value_to_caller(load, &value, 0);
    evo_shared_object_unlock(shared);
    evo_value_destroy(&copy);
    evo_value_destroy(&value);
}

static int run_load(evo_task *task, void *arg)
{
    struct shared_load *load = arg;
    evo_single_flight *flight = load->flight;
    evo_shared_object_lock(&flight->shared);
    load->state = LOAD_STARTED;
    evo_shared_object_unlock(&flight->shared);
    if (flight->config.uninterruptible && evo_task_on_cancel(task, cancel_load_callers, load) < 0)
        return EVO_ECANCELED;
    int status = flight->load(task, load->key, load->entry.key_length, flight->arg);
    struct evo_value value = evo_value_take(&task->output);
    if (value.pointer && value.destroy && !flight->config.copy_value) {
        evo_value_destroy(&value);
        return evo_log_error_status(-EINVAL, "evo_load_once",
                                    "load set a value with a destructor, but copy_value is NULL");
    }
    distribute_value(load, value);
    return status;
}

/* Completes `caller` with `status`. Returns false if its result is already being delivered, or if
 * `status` is a queue timeout and the load has started. */
static bool detach_load_caller(struct load_caller *caller, int status)
{
    struct shared_load *load = caller->load;
    evo_single_flight *flight = load->flight;
    evo_shared_object_lock(&flight->shared);
    bool is_queued = load->state == LOAD_QUEUED;
    bool should_detach =
        (is_queued || status == EVO_ECANCELED) && !evo_list_is_empty(&caller->link);
    bool should_cancel_load = false;
    if (should_detach) {
        evo_list_remove(&caller->link);
        should_cancel_load =
            --load->caller_count == 0 && (is_queued || !flight->config.uninterruptible);
    }
    if (should_cancel_load)
        close_load(load);
    evo_shared_object_unlock(&flight->shared);
    if (should_detach)
        evo_operation_end(&caller->operation, status, caller->value);
    if (should_cancel_load) {
        atomic_store(&load->item.cancel_requested, true);
        evo_item_cancel(&load->item);
    }
    return should_detach;
}

static int cancel_load_caller(struct evo_operation *operation, bool closing)
{
    (void)closing;
    return detach_load_caller((struct load_caller *)operation, EVO_ECANCELED) ? EVO_WAS_QUEUED
                                                                              : EVO_WAS_FINISHED;
}

static void expire_load_caller(struct evo_operation *operation)
{
    detach_load_caller((struct load_caller *)operation, EVO_ETIMEDOUT);
}

static void set_load_deadline(struct evo_operation *operation, uint64_t deadline_ns)
{
    struct shared_load *load = ((struct load_caller *)operation)->load;
    evo_shared_object_lock(&load->flight->shared);
    /* evo_item_set_finish_deadline() could deliver the item, which acquires the lock. */
    if (!load->is_shared)
        atomic_store(&load->item.finish_deadline_ns, deadline_ns);
    evo_shared_object_unlock(&load->flight->shared);
}

static void complete_load_caller(struct evo_operation *operation)
{
    const struct load_caller *caller = (struct load_caller *)operation;
    evo_operation_end_and_resume(operation, caller->status, caller->value);
}

static void free_load_caller(struct evo_operation *operation)
{
    struct shared_load *load = ((struct load_caller *)operation)->load;
    evo_shared_object_lock(&load->flight->shared);
    unref_load_and_unlock(load);
    free(operation);
}

/* Adds `caller` to the load in the table that has the key of `candidate`, or else to `candidate`.
 * Returns 0, or EVO_EFULL; `caller->load` has a reference in both cases. */
static int join_load(struct load_caller *caller, struct shared_load *candidate)
{
    evo_single_flight *flight = candidate->flight;
    evo_shared_object_lock(&flight->shared);
    struct evo_key_entry *entry = evo_key_table_find(&flight->loads, &candidate->entry);
    struct shared_load *load =
        entry ? EVO_CONTAINER_OF(entry, struct shared_load, entry) : candidate;
    bool is_full = load->caller_count >= flight->config.max_callers &&
                   load->item.admission != EVO_ADMIT_OR_WAIT;
    caller->load = load;
    load->ref_count++;
    if (!entry) {
        flight->shared.ref_count++;
        evo_key_table_insert(&flight->loads, &load->entry);
    } else if (!is_full) {
        load->is_shared = true;
        atomic_store(&load->item.finish_deadline_ns, 0);
    }
    if (!is_full) {
        load->caller_count++;
        evo_list_append(&load->callers, &caller->link);
    }
    evo_shared_object_unlock(&flight->shared);
    return is_full ? EVO_EFULL : 0;
}

/* A caller on another loop may have joined `load` while a draining pool was rejecting it. If that
 * caller's chain is older, gives its epoch to `load` and returns true. Otherwise closes `load`. */
static bool adopt_older_epoch(struct shared_load *load)
{
    unsigned rejected_epoch = load->item.epoch;
    evo_shared_object_lock(&load->flight->shared);
    EVO_LIST_FOR_EACH (link, &load->callers)
        if (evo_epoch_precedes(get_load_caller(link)->epoch, load->item.epoch))
            load->item.epoch = get_load_caller(link)->epoch;
    bool has_older_epoch = load->item.epoch != rejected_epoch;
    if (!has_older_epoch)
        close_load(load);
    evo_shared_object_unlock(&load->flight->shared);
    return has_older_epoch;
}

static void submit_load(evo_bridge *bridge, struct shared_load *load)
{
    evo_pool_ref(load->item.pool);
    if (load->item.context)
        evo_context_ref(load->item.context);
    int status;
    do
        status = evo_bridge_submit(bridge, &load->item);
    while (status == EVO_ESHUTDOWN && adopt_older_epoch(load));
    if (status) {
        load->item.status = status;
        deliver_load(&load->item);
    } else {
        evo_bridge_remove_active(bridge); /* The callers keep the loop alive; the load does not. */
    }
}

static void init_load(struct shared_load *load, evo_single_flight *flight, evo_pool *pool,
                      const evo_future *future)
{
    static struct evo_sink load_sink = {.deliver = deliver_load, .abandon = abandon_load};
    evo_item_init(&load->item, pool, run_load, load, &load_sink);
    evo_future_init_item(future, &load->item);
    load->flight = flight;
    load->state = LOAD_QUEUED;
    evo_list_init(&load->callers);
    load->caller_count = 0;
    load->ref_count = 1;
    load->is_in_table = true;
    load->is_shared = false;
}

evo_future *evo_single_flight_start(evo_bridge *bridge, evo_pool *pool, evo_single_flight *flight,
                                    const void *key, size_t key_length, const char *function_name)
{
    static const struct evo_operation_hooks hooks = {.on_notification = complete_load_caller,
                                                     .cancel = cancel_load_caller,
                                                     .expire = expire_load_caller,
                                                     .release = free_load_caller,
                                                     .discard = free_load_caller,
                                                     .set_finish_deadline = set_load_deadline};
    int status = evo_check_key(key, key_length, function_name);
    if (!status)
        status = evo_shared_object_mark_used(&flight->shared, function_name);
    if (status)
        return evo_no_future(status);
    struct shared_load *candidate = malloc(sizeof *candidate + key_length);
    struct load_caller *caller = candidate ? malloc(sizeof *caller) : NULL;
    if (!caller) {
        free(candidate);
        return evo_no_future(-ENOMEM);
    }
    *caller = (struct load_caller){.link = EVO_LIST_INIT(caller->link)};
    evo_future *future =
        evo_operation_start(&caller->operation, bridge, pool, &hooks, function_name);
    if (!future) {
        free(caller);
        free(candidate);
        return NULL;
    }
    caller->epoch = future->epoch;
    init_load(candidate, flight, pool, future);
    /* A caller that waits for capacity must not join a task that a full pool may drop. */
    uintptr_t tag = (uintptr_t)pool | future->waits_for_capacity;
    evo_key_entry_init(&candidate->entry, &flight->loads, tag, key, key_length, candidate->key);
    status = join_load(caller, candidate);
    if (caller->load == candidate)
        submit_load(bridge, candidate);
    else
        free(candidate);
    if (status)
        evo_operation_end(&caller->operation, status, (struct evo_value){0});
    return future;
}

evo_future *evo_load_once(evo_bridge *bridge, evo_pool *pool, evo_single_flight *flight,
                          const void *key, size_t key_length)
{
    return flight ? evo_single_flight_start(bridge, pool, flight, key, key_length, __func__)
                  : evo_no_future(EVO_INVALID("flight is NULL"));
}
