/* evo_post(): runs a callback on a loop, at the request of any thread. */
#include "bridge/bridge.h"
#include "os/probe.h"

#include <stdlib.h>

struct post {
    struct evo_message message;
    evo_done_fn callback;
    void *arg;
};

static void free_post(struct evo_message *message)
{
    free(message);
}

static void run_post(evo_bridge *bridge, struct evo_message *message)
{
    const struct post *post = (struct post *)message;
    evo_done_fn callback = post->callback;
    void *arg = post->arg;
    EVO_PROBE(deliver, bridge->id, message, 0);
    free_post(message);
    evo_bridge_run_callback(bridge, callback, 0, arg);
}

static void run_loop_thread_post(evo_bridge *bridge, struct evo_message *message)
{
    evo_bridge_remove_active(bridge);
    run_post(bridge, message);
}

int evo_post(evo_bridge *bridge, evo_done_fn callback, void *arg)
{
    static const struct evo_message_kind post_kind = {run_post, free_post};
    static const struct evo_message_kind loop_thread_post_kind = {run_loop_thread_post, free_post};
    int status = evo_bridge_check_usable(bridge, __func__);
    if (status || !callback)
        return status ? status : EVO_INVALID("callback is NULL");
    if (evo_bridge_is_closing(bridge))
        return EVO_ESHUTDOWN;
    struct post *post = malloc(sizeof *post);
    if (!post)
        return -ENOMEM;
    post->message.kind = &post_kind;
    post->callback = callback;
    post->arg = arg;
    /* Before the first dispatch, the thread that created the bridge must not change `active_count`,
     * because another thread may be starting to dispatch. It does not need to: the first dispatch
     * is already scheduled. */
    if (evo_bridge_is_dispatcher(bridge)) {
        post->message.kind = &loop_thread_post_kind;
        evo_bridge_add_active(bridge);
    }
    evo_bridge_send(bridge, &post->message);
    return 0;
}
