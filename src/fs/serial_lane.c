/* Keeps the order of a lane of width 1. If a call is still BLOCKED when its task starts, it holds
 * the lane's slot, without a thread, until it completes.
 *
 * That cannot deadlock, because such calls enter their queues and their lanes in one order, under
 * `lanes_lock`. A call on a pollable file never holds a lane: its peer may be a later task. */
#include "fs/call.h"

/* Lock order: before a pool's lock. */
static pthread_mutex_t lanes_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint lanes_generation;
/* The calls that hold a lane, and may be waiting for a loop to deliver a read at the position. That
 * loop may have stopped, so they hold no lane while evo_bridge_free() waits for any call. */
static struct evo_link loop_dependent_calls = EVO_LIST_INIT(loop_dependent_calls);
static size_t closing_call_count;

void evo_fs_lock_lanes(void)
{
    if (lanes_generation != evo_generation) {
        evo_global_lock(EVO_GLOBAL_SHARED);
        if (lanes_generation != evo_generation) {
            pthread_mutex_init(&lanes_lock, NULL);
            evo_list_init(&loop_dependent_calls);
            closing_call_count = 0;
            lanes_generation = evo_generation;
        }
        evo_global_unlock(EVO_GLOBAL_SHARED);
    }
    pthread_mutex_lock(&lanes_lock);
}

void evo_fs_unlock_lanes(void)
{
    pthread_mutex_unlock(&lanes_lock);
}

void evo_fs_hold_lane(struct evo_fs_call *call)
{
    if (call->lane_state != EVO_FS_IN_SERIAL_LANE)
        return;
    bool depends_on_loop = !call->request.path && call->request.file->has_position_reads;
    evo_fs_lock_lanes();
    if (!depends_on_loop || !closing_call_count) {
        call->lane_state = EVO_FS_HOLDS_LANE;
        if (depends_on_loop)
            evo_list_append(&loop_dependent_calls, &call->lane_link);
        evo_lane_hold_slot(call->request.pool);
    }
    evo_fs_unlock_lanes();
}

/* Called with `lanes_lock` held, and releases it. */
static void unlock_and_release_lane(struct evo_fs_call *call)
{
    evo_pool *lane = call->request.pool;
    bool holds_lane = call->lane_state == EVO_FS_HOLDS_LANE;
    evo_list_remove(&call->lane_link);
    call->lane_state = EVO_FS_IN_SERIAL_LANE;
    evo_fs_unlock_lanes();
    if (holds_lane)
        evo_lane_release_slot(lane);
}

void evo_fs_release_lane(struct evo_fs_call *call)
{
    if (call->lane_state != EVO_FS_HOLDS_LANE)
        return;
    evo_fs_lock_lanes();
    unlock_and_release_lane(call);
}

void evo_fs_begin_lane_teardown(void)
{
    evo_fs_lock_lanes();
    closing_call_count++;
    while (!evo_list_is_empty(&loop_dependent_calls)) {
        unlock_and_release_lane(
            EVO_CONTAINER_OF(loop_dependent_calls.next, struct evo_fs_call, lane_link));
        evo_fs_lock_lanes();
    }
    evo_fs_unlock_lanes();
}

void evo_fs_end_lane_teardown(void)
{
    evo_fs_lock_lanes();
    closing_call_count--;
    evo_fs_unlock_lanes();
}
