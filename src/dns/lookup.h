/* Deduplicates lookups: concurrent callers with equal queries share one worker. */
#ifndef EVO_DNS_LOOKUP_H
#define EVO_DNS_LOOKUP_H

#include <evoffload/coordination.h>
#include <evoffload/dns.h>
#include <stdatomic.h>

enum { EVO_QUERY_OPTION_COUNT = 5, EVO_QUERY_ARGUMENT_COUNT = 2 };

struct evo_query;

/* The operations for one type of query. A result is a single allocation that free() releases. */
struct evo_resolver {
    int (*resolve)(const struct evo_query *query, void **result);
    void *(*copy_result)(const void *result);
    _Atomic(evo_single_flight *) flight; /* Created by the first query. */
};

/* The data source that libc may block on while it resolves a query. */
enum evo_query_source {
    EVO_SOURCE_NAME_SERVER,
    EVO_SOURCE_LOCAL,  /* Files such as /etc/services, or the list of network interfaces. */
    EVO_SOURCE_NUMERIC /* None: libc only parses or formats numbers. */
};

/* The key of a lookup. Two queries are equal if all their fields are. */
struct evo_query {
    struct evo_resolver *resolver;
    enum evo_query_source source;
    int options[EVO_QUERY_OPTION_COUNT];
    struct {
        const void *data; /* NULL if `size` is 0. */
        size_t size;
    } arguments[EVO_QUERY_ARGUMENT_COUNT];
};

/* Joins the in-flight lookup for `query`, or starts one with a copy of `query`. A NULL `pool`
 * selects the default DNS pool. */
evo_future *evo_lookup_start(evo_bridge *bridge, evo_pool *pool, const struct evo_query *query,
                             const char *call);

#endif
