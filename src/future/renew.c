/* evo_pool_renew_state(): a future that resolves once every worker has reinitialized its state. */
#include "future/future.h"
#include "pool/state_change.h"

struct reinit_request {
    struct evo_state_change change;
    evo_promise *promise;
};

static void on_workers_reinitialized(struct evo_state_change *change)
{
    evo_promise_complete(((struct reinit_request *)change)->promise, change->status, NULL, NULL);
}

static evo_future *start_reinit(evo_bridge *bridge, void *arg)
{
    struct reinit_request *reinit_request = arg;
    evo_future *future = evo_promise_new(bridge, &reinit_request->promise, NULL, NULL);
    int status = future ? evo_state_change_start(&reinit_request->change) : 0;
    if (status)
        evo_promise_complete(reinit_request->promise, status, NULL, NULL);
    return future;
}

static void free_reinit_request(void *arg)
{
    struct reinit_request *reinit_request = arg;
    evo_state_change_cancel(&reinit_request->change);
    evo_pool_unref(reinit_request->change.pool);
    free(reinit_request);
}

evo_future *evo_pool_renew_state(evo_bridge *bridge, evo_pool *pool)
{
    int status = evo_pool_check_not_lane(pool, __func__);
    struct reinit_request *reinit_request = status ? NULL : malloc(sizeof *reinit_request);
    if (!reinit_request)
        return evo_no_future(status ? status : -ENOMEM);
    *reinit_request =
        (struct reinit_request){.change = {.pool = pool, .notify = on_workers_reinitialized}};
    evo_pool_ref(pool);
    return evo_using(bridge, start_reinit, reinit_request, free_reinit_request);
}
