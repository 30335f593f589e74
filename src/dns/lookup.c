/* Runs queries through process-wide single-flight groups, whose keys are serialized queries. */
#include "dns/lookup.h"

#include "coordination/single_flight.h"
#include "fs/arguments.h"
#include "future/operation.h"

#include <stdlib.h>
#include <string.h>

/* Returns a key for `query` from malloc(), or NULL. A key is a struct evo_query with zeroed padding
 * and null `data` pointers, followed by the bytes of its arguments. */
static void *serialize_query(const struct evo_query *query, size_t *key_length)
{
    *key_length = sizeof *query;
    for (size_t i = 0; i < EVO_QUERY_ARGUMENT_COUNT; i++)
        *key_length += query->arguments[i].size;
    struct evo_query *key = calloc(1, *key_length);
    if (!key)
        return NULL;
    key->resolver = query->resolver;
    key->source = query->source;
    memcpy(key->options, query->options, sizeof key->options);
    char *cursor = (char *)(key + 1);
    for (size_t i = 0; i < EVO_QUERY_ARGUMENT_COUNT; i++) {
        key->arguments[i].size = query->arguments[i].size;
        evo_append_bytes(&cursor, query->arguments[i].data, query->arguments[i].size);
    }
    return key;
}

static int resolve_serialized_query(const void *key, void **result)
{
    struct evo_query query;
    memcpy(&query, key, sizeof query);
    const char *cursor = (const char *)key + sizeof query;
    for (size_t i = 0; i < EVO_QUERY_ARGUMENT_COUNT; i++) {
        query.arguments[i].data = query.arguments[i].size ? cursor : NULL;
        cursor += query.arguments[i].size;
    }
    return query.resolver->resolve(&query, result);
}

static int run_query(evo_task *task, const void *key, size_t key_length, void *unused)
{
    (void)key_length, (void)unused;
    void *result = NULL;
    int status = resolve_serialized_query(key, &result);
    evo_task_set_value(task, result, free);
    return status;
}

/* Returns the group of `resolver`, or NULL with errno set. A forked child gets a new group. */
static evo_single_flight *get_single_flight(struct evo_resolver *resolver)
{
    evo_single_flight *flight = atomic_load(&resolver->flight);
    if (flight && !evo_single_flight_is_inherited(flight))
        return flight;
    evo_single_flight_config config = {
        .copy_value = resolver->copy_result, .max_callers = SIZE_MAX, .uninterruptible = true};
    evo_single_flight *new_flight = evo_single_flight_new(run_query, NULL, &config);
    if (!new_flight || atomic_compare_exchange_strong(&resolver->flight, &flight, new_flight))
        return new_flight;
    evo_single_flight_free(new_flight);
    return flight;
}

static void run_numeric_query(evo_future *future)
{
    void *key = future->wait_state;
    future->wait = NULL;
    future->value.destroy = free;
    future->status =
        future->cancelled ? EVO_ECANCELED : resolve_serialized_query(key, &future->value.pointer);
    free(key);
}

static int cancel_numeric_query(evo_future *future)
{
    (void)future; /* run_numeric_query() is already scheduled, and reads `cancelled`. */
    return EVO_WAS_QUEUED;
}

/* Schedules a query that needs no worker on the loop. Takes ownership of `key`. */
static evo_future *start_numeric_query(evo_bridge *bridge, evo_pool *pool, void *key,
                                       const char *call)
{
    static const struct evo_wait_ops numeric_wait_ops = {.cancel = cancel_numeric_query,
                                                         .resume = run_numeric_query};
    evo_future *future = evo_future_start(bridge, call);
    if (!future) {
        free(key);
        return NULL;
    }
    future->wait = &numeric_wait_ops;
    future->wait_state = key;
    evo_future_post(future);
    evo_pool_drain_ref(pool);
    future->last_pool = pool; /* Receives an unobserved failure. */
    return evo_future_mark_started(future);
}

evo_future *evo_lookup_start(evo_bridge *bridge, evo_pool *pool, const struct evo_query *query,
                             const char *call)
{
    if (!pool && !(pool = evo_default_pool(EVO_DEFAULT_DNS)))
        return evo_no_future(evo_get_errno_status());
    int status = evo_pool_check(pool, call);
    if (status)
        return evo_no_future(status);
    size_t key_length;
    void *key = serialize_query(query, &key_length);
    if (!key)
        return evo_no_future(-ENOMEM);
    if (query->source == EVO_SOURCE_NUMERIC)
        return start_numeric_query(bridge, pool, key, call);
    /* A query that is known to need no name server must not queue behind slow lookups. */
    if (query->source == EVO_SOURCE_LOCAL)
        pool = evo_default_pool(EVO_DEFAULT_DISK);
    evo_single_flight *flight = pool ? get_single_flight(query->resolver) : NULL;
    evo_future *future = flight
                             ? evo_single_flight_start(bridge, pool, flight, key, key_length, call)
                             : evo_no_future(evo_get_errno_status());
    free(key);
    return future;
}
