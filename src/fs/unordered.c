/* An unordered operation is one pool stage, allocated in one block with its request. */
#include "fs/file.h"
#include "fs/request.h"
#include "future/stage.h"

#include <stdlib.h>

struct unordered_stage {
    struct evo_stage stage;
    struct evo_fs_request request;
};

static void release_request(void *arg)
{
    struct evo_fs_request *request = arg;
    evo_fs_drop_value(request);
    evo_file_let_go(request->file, request->file_token);
    request->file = NULL;
}

static int run_request_stage(evo_task *task, void *arg)
{
    struct evo_fs_request *request = arg;
    request->task = task;
    int status = evo_fs_run_request(request);
    if (status == 0 && request->value) {
        evo_task_set_value(task, request->value, request->destroy);
        request->value = NULL;
    }
    /* If this is the file's last reference, closing it here avoids a task on another worker. */
    release_request(request);
    /* Avoids a cache miss on `request` when the loop thread frees the stage. */
    EVO_CONTAINER_OF(request, struct unordered_stage, request)->stage.release = NULL;
    return status;
}

evo_future *evo_fs_start_unordered(const char *call, evo_bridge *bridge, evo_pool *pool,
                                   const struct evo_fs_request *request)
{
    int status = evo_pool_check(pool, call);
    evo_future *future = status ? evo_no_future(status) : evo_future_start(bridge, call);
    if (!future)
        return NULL;
    size_t size = sizeof(struct unordered_stage) + evo_fs_get_trailing_size(request);
    struct unordered_stage *block =
        (void *)evo_stage_new_sized(size, EVO_STAGE_POOL, run_request_stage, NULL);
    if (!block) {
        evo_future_remove(future);
        return evo_no_future(-ENOMEM);
    }
    evo_fs_copy_request(&block->request, request);
    block->request.pool = pool;
    block->stage.item.arg = &block->request;
    block->stage.release = request->file || request->value_size ? release_request : NULL;
    evo_stage_append_on(future, &block->stage, pool);
    return future;
}
