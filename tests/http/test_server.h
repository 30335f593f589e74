/* An evhttp server on the test's thread. Its loop runs whenever the test waits. */
#ifndef TESTS_HTTP_TEST_SERVER_H
#define TESTS_HTTP_TEST_SERVER_H

#include "http/test_client.h"
#include "support/await.h"
#include "support/gate.h"
#include "support/log_capture.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <evoffload/http.h>
#include <evoffload/testing.h>
#include <stdatomic.h>
#include <string.h>

enum { DRAIN_PENDING = 1 };

extern struct test_server {
    struct event_base *base;
    evo_bridge *bridge;
    evo_pool *pool; /* One thread, and a queue capacity of 1. */
    struct evhttp *http;
    evo_http_server *http_server;
    int port;

    /* A test may set these. `handler` defaults to offload_request(); NULL leaves requests
     * pending. */
    void (*handler)(struct evhttp_request *request);
    evo_http_work_fn work;
    evo_http_config config;

    struct evhttp_request *request; /* The latest request, and its bufferevent. */
    struct bufferevent *socket;
    int request_count;
    int completion_count; /* Calls of the application's on_complete callback. */
    int close_count;      /* Calls of the application's close callback. */
    int offload_status;
    int done_count;
    int done_status;
    int drain_status;
    atomic_int started_count; /* Runs of the work functions below. */
    struct gate gate;
} server;

/* Returns true if EVO_TEST_HTTP is `name`. A variant may set `server_socket_factory`. */
bool is_test_variant(const char *name);
extern struct bufferevent *(*server_socket_factory)(struct event_base *base, void *arg);

/* Starts the server, and returns a client. */
struct test_client start_server(evo_http_work_fn work);
void free_http_server(void);
/* Checks that the loop has no pending events, and frees everything. */
void stop_server(void);

void run_loop_once(void);
void run_loop_for_ms(int duration_ms);
/* Advances the manual clock of the bridge, without waiting for blocked tasks. */
void advance_clock(int64_t duration_ms);
#define RUN_LOOP_UNTIL(condition) AWAIT((condition) || (run_loop_once(), (condition)))

/* Waits until `done` has run `count` times in total, and returns its latest status. */
int wait_for_done_count(int count);
/* `server.drain_status` is DRAIN_PENDING until the drain has ended. */
evo_future *start_drain(int64_t timeout_ms);
void offload_request(struct evhttp_request *request);
/* Sets a write timeout of 1 ms on the latest connection, and restarts its timer. */
void shorten_write_timeout(void);
/* Returns the length of the latest connection's pending output, summed over all layers. */
size_t get_unsent_length(void);
/* Runs the write callback while output is pending, as TLS does, and checks that the reply is not
 * reported as complete. */
void trigger_early_write_callback(void);
/* Blocks the pool's thread until the gate opens, and fills its queue if `fills_queue`. */
void occupy_pool(bool fills_queue);

/* Both respond with the request's path. The second waits for the gate, and ignores cancellation. */
int respond_with_path(evo_task *task, const evo_http_request *request, evo_http_response *response,
                      void *arg);
int respond_with_path_after_gate(evo_task *task, const evo_http_request *request,
                                 evo_http_response *response, void *arg);
int sleep_until_cancelled(evo_task *task, const evo_http_request *request,
                          evo_http_response *response, void *arg);

#endif
