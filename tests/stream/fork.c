/* Streams across fork(). */
#include "stream/connection.h"

/* Not NULL under a sanitizer, which cannot start threads in the child of a multithreaded
 * process. */
extern void __sanitizer_set_death_callback(void (*callback)(void)) __attribute__((weak));

enum { TRANSFER_LENGTH = 50000 };

/* A producer on the peer of `connection`, and a consumer on its local end. */
struct transfer {
    struct connection connection;
    size_t consumed_length;
    atomic_int release_count;
    struct spy completion;
};

static int produce_at_gate(evo_task *task, struct evbuffer *chunk, void *unused)
{
    (void)task, (void)unused;
    gate_pass(&fixture.gate);
    append_pattern(chunk, 0, TRANSFER_LENGTH);
    return 0;
}

static int consume_pattern(evo_task *task, struct evbuffer *chunk, void *arg)
{
    struct transfer *transfer = arg;
    size_t length = evbuffer_get_length(chunk);
    (void)task;
    drain_pattern(chunk, transfer->consumed_length, length);
    transfer->consumed_length += length;
    return length > 0 ? EVO_STREAM_MORE : 0;
}

static void count_release(void *transfer)
{
    increment_counter(&((struct transfer *)transfer)->release_count);
}

static void start_transfer(struct transfer *transfer)
{
    *transfer = (struct transfer){.connection = open_connection(create_socket_end)};
    evo_future *futures[2];
    futures[0] = evo_produce(fixture.bridge, fixture.pool, transfer->connection.peer,
                             produce_at_gate, transfer, count_release, NULL);
    futures[1] = evo_consume(fixture.bridge, fixture.pool, transfer->connection.local,
                             TRANSFER_LENGTH, consume_pattern, transfer, count_release, NULL);
    seal_with_spy(evo_all(fixture.bridge, futures, COUNT_OF(futures)), &transfer->completion);
}

static void finish_transfer(struct transfer *transfer)
{
    gate_open(&fixture.gate);
    RUN_LOOP_UNTIL(transfer->completion.completion_count == 1);
    CHECK(transfer->completion.status == 0 && transfer->consumed_length == TRANSFER_LENGTH);
    CHECK_EQ(read_counter(&transfer->release_count), 2);
    close_connection(&transfer->connection);
}

static void use_streams_in_child(struct transfer *inherited)
{
    struct connection *connection = &inherited->connection;
    CHECK_LOGGED_NULL(evo_produce(fixture.bridge, fixture.pool, connection->local, produce_at_gate,
                                  NULL, NULL, NULL),
                      EVO_EFORKED, "inherited");
    CHECK_LOGGED_NULL(evo_consume(fixture.bridge, fixture.pool, connection->peer, 1,
                                  consume_pattern, NULL, NULL, NULL),
                      EVO_EFORKED, "inherited");
    free_bridge();
    /* An event on the connection of the inherited consumer must not resume it. */
    bufferevent_trigger_event(connection->local, BEV_EVENT_READING | BEV_EVENT_EOF, 0);
    close_connection(connection);
    if (!__sanitizer_set_death_callback) {
        struct transfer transfer;
        fixture.gate = (struct gate)GATE_CLOSED; /* A thread of the parent waits on the old one. */
        fixture.bridge = evo_bridge_new(fixture.base);
        fixture.pool = POOL(.core_threads = 1);
        start_transfer(&transfer);
        finish_transfer(&transfer);
    }
    CHECK(read_counter(&inherited->release_count) == 0 &&
          inherited->completion.completion_count == 0);
    harness_exit_child(false);
}

LOOP_TEST(streams_continue_in_the_parent_and_a_forked_child_runs_only_its_own)
{
    struct transfer transfer;
    start_transfer(&transfer);
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    if (harness_fork_child(__FILE__, __LINE__))
        use_streams_in_child(&transfer);
    finish_transfer(&transfer);
}
