/* The keyed mutex. The requests for one key form a circular list in FIFO order, and the request
 * that owns the key is the entry in the table. A request is also the release stage of its future,
 * so the key is unlocked when the future's children have ended, as in evo_using(). */
#include "coordination/key_table.h"
#include "coordination/shared_object.h"
#include "future/stage.h"

#include <evoffload/coordination.h>

struct evo_keyed_mutex {
    struct evo_shared_object shared;
    size_t max_waiters;
    struct evo_key_table owners; /* Guarded by the lock. */
};

struct key_request {
    struct evo_stage stage; /* `stage.message` tells a waiting request that `state` changed. */
    evo_keyed_mutex *mutex; /* A counted reference. */
    evo_bridge *bridge;
    evo_start_fn start; /* NULL once it has been called. */
    void *arg;
    /* Loop only. The request is queued, or `stage.message` has not arrived yet. */
    bool is_waiting;
    /* The mutex's lock guards the next five fields. */
    enum { KEY_REQUESTED, KEY_OWNED, KEY_DENIED } state;
    bool is_abandoned;   /* For the owner: its chain waits for an abandoned task. */
    size_t waiter_count; /* For the owner: the number of other requests in `link`. */
    struct evo_link link;
    struct evo_key_entry entry;
    char key[];
};

evo_keyed_mutex *evo_keyed_mutex_new(size_t max_waiters)
{
    evo_keyed_mutex *mutex = malloc(sizeof *mutex);
    int status = mutex ? evo_key_table_init(&mutex->owners) : -ENOMEM;
    if (status) {
        free(mutex);
        return evo_fail_with_errno(status);
    }
    evo_shared_object_init(&mutex->shared, NULL);
    mutex->max_waiters = max_waiters ? max_waiters : EVO_DEFAULT_MAX_WAITERS;
    return mutex;
}

void evo_keyed_mutex_free(evo_keyed_mutex *mutex)
{
    if (mutex)
        evo_shared_object_unref(&mutex->shared);
}

/* Returns the request that owns the key of `request`, or NULL. Requires the mutex's lock. */
static struct key_request *find_key_owner(const struct key_request *request)
{
    struct evo_key_entry *entry = evo_key_table_find(&request->mutex->owners, &request->entry);
    return entry ? EVO_CONTAINER_OF(entry, struct key_request, entry) : NULL;
}

/* Makes `request` the owner of its key or the last waiter. Returns 0, EVO_EFULL or EVO_ESHUTDOWN.
 */
static int enqueue_key_request(struct key_request *request, bool waits_for_capacity)
{
    evo_keyed_mutex *mutex = request->mutex;
    evo_shared_object_lock(&mutex->shared);
    struct key_request *owner = find_key_owner(request);
    bool is_full = owner && owner->waiter_count >= mutex->max_waiters && !waits_for_capacity;
    if (is_full || (owner && owner->is_abandoned)) {
        evo_shared_object_unlock(&mutex->shared);
        return is_full ? EVO_EFULL : EVO_ESHUTDOWN;
    }
    mutex->shared.ref_count++;
    request->state = owner ? KEY_REQUESTED : KEY_OWNED;
    request->is_abandoned = false;
    request->is_waiting = owner != NULL;
    request->waiter_count = 0;
    if (owner) {
        owner->waiter_count++;
        evo_list_append(&owner->link, &request->link);
    } else {
        evo_list_init(&request->link);
        evo_key_table_insert(&mutex->owners, &request->entry);
    }
    evo_shared_object_unlock(&mutex->shared);
    return 0;
}

static void end_key_wait(struct key_request *request)
{
    request->is_waiting = false;
    evo_bridge_remove_active(request->bridge);
}

/* Removes the waiting `request` from its queue. Returns false if its notification is pending. */
static bool dequeue_key_request(struct key_request *request)
{
    evo_shared_object_lock(&request->mutex->shared);
    bool is_queued = request->state == KEY_REQUESTED;
    if (is_queued) {
        find_key_owner(request)->waiter_count--;
        evo_list_remove(&request->link);
    }
    evo_shared_object_unlock(&request->mutex->shared);
    if (is_queued)
        end_key_wait(request);
    return is_queued;
}

static void on_key_wait_ended(evo_bridge *bridge, struct evo_message *message)
{
    (void)bridge;
    struct key_request *request = EVO_CONTAINER_OF(message, struct key_request, stage.message);
    end_key_wait(request);
    if (!request->stage.future->posted)
        evo_future_advance(request->stage.future);
}

static void notify_key_waiter(struct key_request *request)
{
    static const struct evo_message_kind notification_kind = {.on_receive = on_key_wait_ended};
    request->stage.message.kind = &notification_kind;
    evo_bridge_send(request->bridge, &request->stage.message);
}

/* Passes the key to the next waiter if `arg` owns it. If an abandoned task outlives the bridge,
 * this runs on that task's thread. */
static void release_key_request(void *arg)
{
    struct key_request *request = arg;
    evo_keyed_mutex *mutex = request->mutex;
    struct key_request *successor = NULL;
    evo_shared_object_lock(&mutex->shared);
    if (request->state == KEY_OWNED && request->waiter_count) {
        successor = EVO_CONTAINER_OF(request->link.next, struct key_request, link);
        successor->state = KEY_OWNED;
        successor->waiter_count = request->waiter_count - 1;
        evo_list_remove(&request->link);
        evo_key_table_replace(&mutex->owners, &request->entry, &successor->entry);
    } else if (request->state == KEY_OWNED) {
        evo_key_table_remove(&mutex->owners, &request->entry);
    }
    evo_shared_object_unref_and_unlock(&mutex->shared);
    if (successor)
        notify_key_waiter(successor);
}

/* Fails the waiters of the key that `item` owns. They would otherwise keep their loops running
 * until an abandoned task returns. */
static void abandon_key(struct evo_item *item)
{
    struct key_request *owner = item->arg;
    evo_shared_object_lock(&owner->mutex->shared);
    if (owner->state == KEY_OWNED) {
        owner->is_abandoned = true;
        owner->waiter_count = 0;
        EVO_LIST_FOR_EACH (link, &owner->link) {
            struct key_request *waiter = EVO_CONTAINER_OF(link, struct key_request, link);
            evo_list_remove(link);
            waiter->state = KEY_DENIED;
            notify_key_waiter(waiter);
        }
    }
    evo_shared_object_unlock(&owner->mutex->shared);
}

static bool is_request_for_same_key(struct evo_stage *stage, const void *context)
{
    const struct key_request *request = context;
    const struct key_request *other_request = (const struct key_request *)stage;
    return stage->release == release_key_request && other_request->mutex == request->mutex &&
           evo_key_entries_are_equal(&other_request->entry, &request->entry);
}

/* Returns true if the key of `request` is unlocked only after the future of `request` has ended. */
static bool is_key_held_by_ancestor(const struct key_request *request)
{
    for (const evo_future *ancestor = request->stage.future->parent; ancestor;
         ancestor = ancestor->parent)
        if (evo_future_visit_releases(ancestor, is_request_for_same_key, request))
            return true;
    return false;
}

static int start_locked_chain(evo_future *future, struct key_request *request)
{
    evo_start_fn start = request->start;
    request->start = NULL;
    evo_bridge_begin_callback(request->bridge, (uintptr_t)start);
    evo_future *child =
        evo_future_check_child(future, start(request->bridge, request->arg), "evo_with_key");
    evo_bridge_end_callback(request->bridge);
    if (!child)
        return evo_take_start_error();
    evo_future_add_child(future, child, true);
    return 0;
}

/* Runs once after evo_with_key(), by when `future` has its parent, and again when a wait ends. */
static void resume_key_request(evo_future *future)
{
    struct key_request *request = future->wait_state;
    if (!request->is_waiting)
        future->status = future->cancelled || request->state == KEY_DENIED
                             ? EVO_ECANCELED
                             : start_locked_chain(future, request);
    else if (is_key_held_by_ancestor(request) && dequeue_key_request(request))
        future->status = evo_log_error_status(
            -EDEADLK, "evo_with_key",
            "the chain already holds this key (key_length %zu) of mutex %p, which is not recursive",
            request->entry.key_length, (void *)request->mutex);
    else
        return;
    if (future->status)
        future->wait = NULL;
    evo_future_finish_loop_callback(future);
}

static int cancel_key_request(evo_future *future)
{
    struct key_request *request = future->wait_state;
    if (request->is_waiting && dequeue_key_request(request))
        evo_future_post(future);
    return request->start ? EVO_WAS_QUEUED : EVO_WAS_FINISHED;
}

static void on_locked_chain_resolved(evo_future *future, evo_future *child)
{
    evo_future_move_result(future, child);
    evo_future_end_wait(future);
}

static struct evo_wait_info describe_key_wait(const evo_future *future)
{
    const struct key_request *request = future->wait_state;
    return (struct evo_wait_info){request->is_waiting ? "a key of a keyed mutex" : NULL, NULL};
}

static int check_key_request(evo_keyed_mutex *mutex, const void *key, size_t key_length,
                             evo_start_fn start)
{
    const char *function_name = "evo_with_key";
    if (!mutex || !start)
        return evo_log_error_status(-EINVAL, function_name, "%s is NULL",
                                    mutex ? "start" : "mutex");
    int status = evo_check_key(key, key_length, function_name);
    return status ? status : evo_shared_object_mark_used(&mutex->shared, function_name);
}

evo_future *evo_with_key(evo_bridge *bridge, evo_keyed_mutex *mutex, const void *key,
                         size_t key_length, evo_start_fn start, void *arg)
{
    static const struct evo_wait_ops key_wait_ops = {.cancel = cancel_key_request,
                                                     .on_child_resolved = on_locked_chain_resolved,
                                                     .resume = resume_key_request,
                                                     .describe = describe_key_wait};
    static struct evo_sink key_sink = {.abandon = abandon_key};
    int status = check_key_request(mutex, key, key_length, start);
    evo_future *future = status ? evo_no_future(status) : evo_future_start(bridge, __func__);
    if (!future)
        return NULL;
    struct key_request *request = (struct key_request *)evo_stage_new_sized(
        sizeof *request + key_length, EVO_STAGE_RELEASE, NULL, NULL);
    if (!request) {
        evo_future_remove(future);
        return evo_no_future(-ENOMEM);
    }
    request->mutex = mutex;
    request->bridge = bridge;
    request->start = start;
    request->arg = arg;
    evo_key_entry_init(&request->entry, &mutex->owners, 0, key, key_length, request->key);
    future->status = enqueue_key_request(request, future->waits_for_capacity);
    if (future->status) {
        evo_stage_free(&request->stage);
        return future;
    }
    if (request->is_waiting)
        evo_bridge_add_active(bridge);
    request->stage.item.arg = request;
    request->stage.item.sink = &key_sink;
    request->stage.release = release_key_request;
    future->wait = &key_wait_ops;
    future->wait_state = request;
    future->loop_callback_count++;
    evo_stage_append(future, &request->stage);
    evo_future_post(future);
    return future;
}
