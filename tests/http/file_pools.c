/* A download whose pool is full or draining, or is a lane. */
#include "http/file_fixture.h"

#include <evoffload/stats.h>

static evo_pool_stats read_pool_stats(void)
{
    evo_pool_stats stats;
    evo_pool_get_stats(server.pool, &stats);
    return stats;
}

TEST_LOOP_COPY_MODE(download_keeps_order_of_serial_lane)
{
    download_pool = evo_lane_new(server.pool, &(evo_lane_config){.width = 1});
    occupy_pool(false);
    request_range("GET", 0, 10);
    CHECK_EQ(client_read_head(&client), 200);
    run_loop_for_ms(1);
    CHECK_EQ(server.done_count, 0);
    gate_open(&server.gate);
    CHECK(client_read_body(&client) && is_pattern(client.body, 0, 10));
    CHECK_EQ(evo_pool_free(download_pool), 0);
}

static void start_download_behind_full_pool(void)
{
    server.handler = send_part_from_loop;
    occupy_pool(true);
    request_range("GET", 0, PATTERN_SIZE);
    RUN_LOOP_UNTIL(read_pool_stats().waiting_tasks == 1);
    CHECK_EQ(client_read_head(&client), 200);
}

TEST_WORKER_MODES(full_pool_delays_download_without_aborting)
{
    start_download_behind_full_pool();
    gate_open(&server.gate);
    CHECK(client_read_body(&client) && is_pattern(client.body, 0, PATTERN_SIZE));
}

TEST_WORKER_MODES(disconnect_cancels_download_waiting_for_pool)
{
    start_download_behind_full_pool();
    client_reset(&client);
    client = client_connect(server.port);
    CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
    CHECK_EQ(server.close_count, 1);
}

static void on_capacity_available(int status, void *callback_count)
{
    CHECK_EQ(status, 0);
    ++*(int *)callback_count;
    evo_execute(server.pool, run_gated_task, &server.gate);
}

TEST_LOOP_COPY_MODE(download_keeps_its_position_among_capacity_waiters)
{
    static struct gate second_gate = GATE_CLOSED;
    int other_callback_count = 0;
    occupy_pool(false);
    CHECK_EQ(evo_execute(server.pool, run_gated_task, &second_gate), 0);
    request_range("GET", 0, 10);
    RUN_LOOP_UNTIL(read_pool_stats().waiting_tasks == 1);
    CHECK_EQ(client_read_head(&client), 200);
    CHECK_EQ(
        evo_when_room(server.bridge, server.pool, on_capacity_available, &other_callback_count), 0);
    gate_open(&server.gate);
    RUN_LOOP_UNTIL(read_pool_stats().submitted == 3);
    CHECK_EQ(other_callback_count, 0);
    gate_open(&second_gate);
    CHECK(client_read_body(&client) && is_pattern(client.body, 0, 10));
    RUN_LOOP_UNTIL(other_callback_count == 1);
}

static void on_pool_stopped(int status, const evo_task_info *stuck_tasks, size_t count,
                            void *is_stopped)
{
    (void)stuck_tasks, (void)count;
    CHECK_EQ(status, 0);
    *(bool *)is_stopped = true;
}

TEST_ALL_MODES(a_draining_pool_waits_for_a_download)
{
    bool is_stopped = false;
    pause_download();
    CHECK_EQ(evo_pool_shutdown_async(server.bridge, server.pool, EVO_FOREVER, EVO_FOREVER,
                                     on_pool_stopped, &is_stopped),
             0);
    run_loop_for_ms(1);
    CHECK(!is_stopped);
    check_download_completes();
    RUN_LOOP_UNTIL(is_stopped);
}

TEST_LOOP_COPY_MODE(a_lane_that_is_freed_finishes_its_download)
{
    download_pool = evo_lane_new(server.pool, &(evo_lane_config){.width = 2});
    pause_download();
    CHECK_EQ(evo_pool_free(download_pool), 0);
    check_download_completes();
}
