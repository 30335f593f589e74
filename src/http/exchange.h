#ifndef EVO_HTTP_EXCHANGE_H
#define EVO_HTTP_EXCHANGE_H

#include "http/body.h"
#include "http/client.h"
#include "http/head.h"

/* Only the loop thread accesses the fields, except `request`, `body`, `response` and those for
 * evo_http_offload(). */
struct evo_http_exchange {
    evo_bridge *bridge;
    evo_http_request *request;   /* With an empty body. */
    struct evo_http_body *body;  /* NULL if the request has no body. */
    struct evbuffer *empty_body; /* Returned by evo_http_take_body() if `body` is NULL. */
    evo_http_response response;

    evo_done_fn done;
    void *done_arg;
    int retry_after_seconds;
    bool use_sendfile;
    int64_t timeout_ms; /* Measured from `response.request_start_ns`. */
    /* The start time on the bridge's manual clock; negative if the bridge uses real time. */
    int64_t manual_start_ms;
    evo_future
        *manual_deadline; /* With a manual clock, the delay that replaces `deadline_timer`. */

    /* For evo_http_offload(). */
    evo_http_work_fn work;
    void *work_arg;
    bool has_work_returned;
    int work_status;

    /* Whoever ends or aborts `client` sets it to NULL, which ensures that only one reply is
     * sent. */
    struct evo_http_client *client;
    bool is_streaming;
    /* evo_http_reply() was called, so a disconnect does not cancel `chain`. */
    bool has_replied_early;
    evo_future *timeout_future;   /* From evo_timeout(), while the deadline applies to `chain`. */
    struct event *deadline_timer; /* NULL for evo_http_offload(), or without a deadline. */
    uint64_t unsent_length; /* Remaining bytes of a streamed body, or EVO_HTTP_UNKNOWN_LENGTH. */
    evo_promise *drained_promise; /* Resolved by the client's `on_drained`. */

    /* `done` runs once `has_chain_ended` is true and the next three fields are unset. */
    bool has_chain_ended;
    bool is_writing;      /* The reply is complete, but not yet fully written to the kernel. */
    evo_future *transfer; /* Streams the response's file. */
    evo_scope *scope;     /* Never set for evo_http_offload(). */

    /* From sealing until the final callback. The exchange has a reference to this and to
     * `transfer`: after an abandoned task, evo_bridge_free() runs no final callback, and a later
     * evhttp_free() cancels both. */
    evo_future *chain;
    evo_future *unsealed_chain; /* Set only during evo_using(), for its start function. */
    evo_future *empty_transfer; /* From evo_http_begin_transfer(), until it becomes `transfer`. */
    bool is_scope_closing;
    bool is_cancelled; /* The reply does not depend on the work's result any more. */
    int cancel_status; /* Passed to `done` instead of EVO_ECANCELED. */
    bool is_reply_written;
    int status;
};

/* exchange.c */

/* Returns 0, -EINVAL if `exchange` is NULL, or EVO_ETHREAD off the loop thread. */
int evo_http_check_exchange(const evo_http_exchange *exchange, const char *function);
/* Cancels the exchange's chain, scope and transfer. `status` becomes `cancel_status`. */
void evo_http_cancel_exchange(evo_http_exchange *exchange, int status);
/* Records `status`. Runs `done` and frees `exchange`, unless its chain, scope, transfer or write is
 * still pending. */
void evo_http_finish_exchange(evo_http_exchange *exchange, int status);

/* Does nothing before the chain is sealed: the scope must stay open until then, so that `done`
 * cannot run inside evo_http_finally(). */
void evo_http_cancel_chain(evo_http_exchange *exchange);
void evo_http_close_scope(evo_http_exchange *exchange);
void evo_http_log_failure(const evo_http_exchange *exchange, int status);

/* chain.c */

/* Like evo_begin(). If `config` has no label and inherits none, the label describes the request. */
evo_future *evo_http_begin_chain(const evo_http_exchange *exchange, evo_chain_config config);
/* Applies the deadline to `future` and seals it. Returns 0, or the error of a NULL `future`. */
int evo_http_seal_chain(evo_http_exchange *exchange, evo_future *future, void *arg);
/* For an exchange whose chain the user provides. Returns 0 or -ENOMEM. */
int evo_http_start_deadline_timer(evo_http_exchange *exchange);
/* Removes the deadline and the load shedding of the exchange. */
void evo_http_clear_deadline(evo_http_exchange *exchange);

/* reply.c */

/* Sends or ends the reply for work that has ended with `status`. Returns the first failure, or else
 * `status`. */
int evo_http_finish_reply(evo_http_exchange *exchange, int status);
/* Starts a chain that waits until the client's output has been written to the kernel.
 * evo_http_resolve_drained() resolves it. */
evo_future *evo_http_await_output_drained(evo_http_exchange *exchange);
void evo_http_resolve_drained(evo_http_exchange *exchange, int status);

/* transfer.c */

/* Returns an empty chain that inherits from the calling thread's chain and waits for capacity, or
 * NULL. */
evo_future *evo_http_begin_transfer(const evo_http_exchange *exchange);
/* Starts a chain that sends the response's file, in `empty_transfer` if that is set. The chain
 * takes over the response's file reference, unless allocation fails. */
evo_future *evo_http_start_transfer(evo_http_exchange *exchange);

/* error_page.c */

/* A status for evo_http_send_error(). It is positive, so it differs from every failure of work. */
enum { EVO_HTTP_BAD_TARGET = 1 };

/* Returns the HTTP code in an EVO_HTTP_ERROR() status, or 0 for any other status. */
int evo_http_get_explicit_code(int status);
int evo_http_get_error_code(int status);
/* Responds to `request` with the error page for `status`, and ends `client`. `client` is NULL if
 * the request has none yet. */
void evo_http_send_error(struct evhttp_request *request, struct evo_http_client *client, int status,
                         int retry_after_seconds);
/* Posts a 500 response for `request` to the loop of `bridge`, which must be the request's loop. Any
 * thread may call it. */
void evo_http_post_error(evo_bridge *bridge, struct evhttp_request *request);

#endif
