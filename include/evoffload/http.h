/**
 * @file http.h
 * Serving evhttp requests from pools. Link with libevoffload_http.
 *
 * evo_http_offload() serves a request with one function on a worker.
 * evo_http_begin() and evo_http_finally() serve it with any chain.
 *
 * Both take ownership of the request: do not pass it to an evhttp_send_ function
 * afterwards. The request gets exactly one reply, which includes its existing output
 * headers. The reply is your response if the work succeeds, 503 with Retry-After if the
 * pool is full or shutting down, 504 at the deadline, the code of an EVO_HTTP_ERROR(),
 * and 500 after any other failure. Until a reply has begun, queued work that is predicted
 * to miss the deadline is rejected early, with 503, as by evo_shed_if_late().
 *
 * An error page omits the output headers that describe a body, such as ETag and
 * Content-Encoding, and replaces a Cache-Control value with no-store.
 *
 * Work that finished before the deadline gets its reply even if the loop is late, as with
 * evo_timeout().
 *
 * A reply is aborted if its client reads nothing for the connection's write timeout,
 * or for 60 seconds if none is set.
 *
 * A client disconnect cancels the work, and so does evhttp_free(). A client that only
 * shuts down its sending side receives its whole reply. The library does not replace the
 * connection's close callback or the request's on_complete callback.
 */
#ifndef EVOFFLOAD_HTTP_H
#define EVOFFLOAD_HTTP_H

#include <evoffload/fs.h>

#ifdef __cplusplus
extern "C" {
#endif

struct bufferevent;
struct evbuffer;
struct evhttp;
struct evhttp_request;

/** A header, or a parameter of the query. */
typedef struct evo_http_field {
    const char *name;  /**< In the letter case that the client used. */
    const char *value; /**< Empty for a parameter with no '='. */
} evo_http_field;

/** A copy of a request, which any thread may read. No pointer in it is NULL. */
typedef struct evo_http_request {
    const char *method;            /**< Such as "GET". */
    const char *target;            /**< Not decoded: "/a%20b?c=d". */
    const char *path;              /**< Decoded: "/a b". It may contain "..". */
    const char *query;             /**< Not decoded: "c=d", or empty. */
    const char *peer;              /**< Numeric; "localhost" on a Unix socket. */
    const evo_http_field *headers; /**< In the order sent. */
    size_t header_count;           /**< The length of `headers`. */
    const evo_http_field *params;  /**< The query, decoded, in the order sent. */
    size_t param_count;            /**< The length of `params`. */
    const char *body;              /**< Followed by a NUL. */
    size_t body_length;            /**< Without that NUL. */
} evo_http_request;

/**
 * A reply under construction, in plain memory, for one thread at a time. It starts
 * as an empty 200. A body with no Content-Type is sent as UTF-8 plain text, and the
 * body is omitted for HEAD, 204 and 304.
 *
 * After a call on a response has failed, later calls return the same error and the
 * client gets 500, so there is no need to check each call.
 */
typedef struct evo_http_response evo_http_response;

/** Fills in the response on a worker. Returns 0 or more to send it, or a negative status. */
typedef int (*evo_http_work_fn)(evo_task *task, const evo_http_request *request,
                                evo_http_response *response, void *arg);

/** Options for serving a request. */
typedef struct evo_http_config {
    /**
     * The time until the reply must have begun. 0 selects the default, 30000, and
     * EVO_FOREVER disables the deadline. A negative value is an expired deadline.
     */
    int64_t timeout_ms;
    /** The value of Retry-After in a 503. Default 1. */
    int retry_after_seconds;
    /**
     * Workers send large files with sendfile(), without copying. This bypasses the
     * bufferevent's rate limits and output callbacks. TLS and filters ignore it.
     */
    bool use_sendfile;
    /**
     * Runs on the loop, exactly once, after all work has stopped using `arg`. The status is
     * the work's result; success means that the whole reply was written to the kernel.
     * If the work succeeded but the reply was not written, the status is -EPIPE or the
     * response's error. If the deadline cancelled the work, it is EVO_ETIMEDOUT.
     * Default: each 500, 504 and failed stream is logged.
     */
    evo_done_fn done;
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[7];
    /**
     * For evo_http_offload(): the label, context pointer and `wait_for_capacity` of the work,
     * as for evo_begin(). The default label is the method and the percent-encoded path. It must
     * be NULL for evo_http_begin(); start that chain with evo_begin() instead.
     */
    const evo_chain_config *chain;
} evo_http_config;

/**
 * Serve a request by running `work` on a pool. `config` may be NULL.
 *
 * Threads: the bridge's.
 *
 * Returns: 0; a full pool is reported to `done`. After an error, such as -ENOMEM, or
 * -EILSEQ for "%00" in the target, no callback runs and the caller still owns `arg` and the
 * chain's context. The client gets an error page; after EVO_ETHREAD, the request's loop
 * sends it. -EALREADY means that a reply to `request` is already in progress.
 */
EVO_API int evo_http_offload(evo_bridge *bridge, evo_pool *pool, struct evhttp_request *request,
                             evo_http_work_fn work, void *arg, const evo_http_config *config);

/**
 * Find a request header by name, case-insensitively.
 *
 * Threads: any.
 *
 * Returns: the value of the first match for `name`, or NULL.
 */
EVO_API const char *evo_http_header(const evo_http_request *request, const char *name);

/**
 * Find a parameter of the query.
 *
 * Threads: any.
 *
 * Returns: the decoded value of the first match for `name`, or NULL.
 */
EVO_API const char *evo_http_param(const evo_http_request *request, const char *name);

/**
 * Set a response's status code, from 200 to 599.
 *
 * Threads: the one that is using `response`.
 *
 * Returns: 0, -EINVAL, or the response's earlier error.
 */
EVO_API int evo_http_set_code(evo_http_response *response, int code);

/**
 * Add a copy of a header. For a header that allows only one value, such as Content-Type,
 * ETag or Location, `value` replaces any earlier one, also in the request's output headers.
 *
 * Threads: the one that is using `response`.
 *
 * Returns: 0, -ENOMEM, or the response's earlier error. -EINVAL for a name that is
 * not an HTTP token, a control character in the value, or Content-Length or
 * Transfer-Encoding, which the library writes.
 */
EVO_API int evo_http_add_header(evo_http_response *response, const char *name, const char *value);

/**
 * Append a copy of `data` to the body.
 *
 * Threads: the one that is using `response`.
 *
 * Returns: 0, -ENOMEM, -EINVAL after evo_http_set_file(), or the response's earlier error.
 */
EVO_API int evo_http_write(evo_http_response *response, const void *data, size_t length);

/**
 * Append formatted text to the body.
 *
 * Threads: the one that is using `response`.
 *
 * Returns: as evo_http_write().
 */
EVO_API int evo_http_printf(evo_http_response *response, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/**
 * Set the whole body to `length` bytes of `file`, starting at `offset`. The response
 * takes its own reference to `file` if it needs one.
 *
 * On a worker, this call reads the first 128 KiB. The remainder is read on `pool` (NULL: the
 * default disk pool) at the rate at which the client receives it; the loop never accesses
 * `file`. If the file shrinks or is overwritten meanwhile, the connection is aborted, and
 * `done` gets EVO_ESHORT or -ESTALE; a write through mmap() may go undetected. Appending to
 * the file, or renaming another over it, does not affect the download.
 *
 * The reads on `pool` inherit the label and context pointer of the serving chain, and its right to
 * finish during a drain of `pool`. They wait if `pool` is full, and are never shed.
 *
 * Add an ETag or Last-Modified before this call. The header is assumed to describe a
 * read-only `file` as it was opened, so an overwrite earlier in the request also gives -ESTALE.
 *
 * Threads: the one that is using `response`.
 *
 * Returns: 0, -EINVAL if there is a body already, EVO_ESHORT if the file is too short,
 * -ESTALE, the error of a read, or the response's earlier error.
 */
EVO_API int evo_http_set_file(evo_http_response *response, evo_pool *pool, evo_file *file,
                              int64_t offset, uint64_t length);

/**
 * A request that a chain is serving. The exchange is valid until `done` has returned,
 * even if the connection closes. Every call accepts a NULL exchange and reports a failure.
 */
typedef struct evo_http_exchange evo_http_exchange;

/** The `length` of a streamed body whose size is not known in advance. */
#define EVO_HTTP_UNKNOWN_LENGTH UINT64_MAX

/**
 * Take ownership of a request, copy it, and start its deadline. `config` may be NULL.
 *
 * Threads: the bridge's.
 *
 * Returns: an exchange for evo_http_finally(); or NULL with errno set, and the client
 * gets an error page, as for evo_http_offload().
 */
EVO_API evo_http_exchange *evo_http_begin(evo_bridge *bridge, struct evhttp_request *request,
                                          const evo_http_config *config);

/**
 * Seal the chain that serves a request, instead of evo_finally(). Call it once for each
 * exchange. `arg` is passed to the config's `done`.
 *
 * When the chain succeeds, the response is sent, or the streamed reply is completed.
 * When it fails, or as soon as it resolves with EVO_ETIMEDOUT, the client gets an error
 * page; if the reply has begun, the connection is aborted instead, so that the client can
 * detect the truncation. The chain is cancelled if the client disconnects or the deadline
 * expires. After the deadline, `done` gets EVO_ETIMEDOUT whatever a running stage returns.
 *
 * Threads: the bridge's.
 *
 * Returns: 0, and `done` will run; a NULL future counts as a chain that failed. -EINVAL for
 * a NULL exchange, with the future cancelled. EVO_ETHREAD or -EALREADY, with nothing changed.
 */
EVO_API int evo_http_finally(evo_http_exchange *exchange, evo_future *future, void *arg);

/**
 * Add another chain to the request's scope, as evo_in_scope() does. `future` is cancelled
 * when the client disconnects, the deadline expires or the serving chain ends, and `done`
 * waits for it.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_http_in_scope(evo_future *future, evo_http_exchange *exchange);

/**
 * Get the copy of an exchange's request. The first call joins a body of more than
 * 64 KiB into one block, which copies it: on the loop, use evo_http_get_head().
 *
 * Threads: any.
 *
 * Returns: a request that lives as long as the exchange.
 */
EVO_API const evo_http_request *evo_http_get_request(const evo_http_exchange *exchange);

/**
 * Get the copy of an exchange's request with an empty body, in constant time.
 *
 * Threads: any.
 *
 * Returns: a request that lives as long as the exchange.
 */
EVO_API const evo_http_request *evo_http_get_head(const evo_http_exchange *exchange);

/**
 * Get the request's body as an evbuffer, without copying, to write to a file or a socket.
 * The exchange owns the buffer, and frees its remaining contents off the loop. After this
 * call, evo_http_get_request() returns an empty body.
 *
 * Threads: the bridge's.
 *
 * Returns: the same buffer each time; or NULL with errno set, to EBUSY while another
 * thread is in evo_http_get_request().
 */
EVO_API struct evbuffer *evo_http_take_body(evo_http_exchange *exchange);

/**
 * Get an exchange's response, for stages on pools or on the loop to fill in.
 *
 * Threads: any.
 *
 * Returns: a response that lives as long as the exchange.
 */
EVO_API evo_http_response *evo_http_get_response(evo_http_exchange *exchange);

/**
 * Send the response immediately, while the chain continues. After this call, neither the
 * deadline nor a client disconnect cancels the chain. For a file body, call this from a loop
 * stage of the chain, so that the download inherits the chain's context.
 *
 * Threads: the bridge's.
 *
 * Returns: 0, EVO_ECANCELED if the client has disconnected or the deadline has expired,
 * -EALREADY if a reply has begun, EVO_ETHREAD, -ENOMEM, or the response's error.
 */
EVO_API int evo_http_reply(evo_http_exchange *exchange);

/**
 * Begin a streamed reply with the response's code and headers. Send the body, of
 * `length` bytes or EVO_HTTP_UNKNOWN_LENGTH, with evo_http_send(). A reply without a body, as
 * for HEAD, is complete after this call: the chain is cancelled, and counts as a success.
 *
 * Threads: the bridge's.
 *
 * Returns: as evo_http_reply(), or -EINVAL if the response has a body. An unknown length
 * over HTTP/1.0 needs a file descriptor, so -EMFILE is possible; the connection is then aborted.
 */
EVO_API int evo_http_start(evo_http_exchange *exchange, uint64_t length);

/**
 * Move all of `data` into a streamed reply. Wait for evo_http_drained() before you
 * produce more, or a slow client makes memory grow.
 *
 * Threads: the bridge's.
 *
 * Returns: 0, EVO_ECANCELED if the client has disconnected, -EMSGSIZE if `data` exceeds the
 * declared length, -EINVAL before evo_http_start(), EVO_ETHREAD, or -ENOMEM, which aborts the
 * connection.
 */
EVO_API int evo_http_send(evo_http_exchange *exchange, struct evbuffer *data);

/**
 * Start a chain that succeeds once all data from evo_http_send() has been written to the
 * kernel, or the reply is complete. It fails with EVO_ECANCELED if the client disconnects.
 *
 * Threads: the bridge's.
 *
 * Returns: a future, or NULL; errno is EBUSY while another such chain waits.
 */
EVO_API evo_future *evo_http_drained(evo_http_exchange *exchange);

/** An evhttp server that can be drained. */
typedef struct evo_http_server evo_http_server;

/** Creates a connection's bufferevent, as for evhttp_set_bevcb(). */
typedef struct bufferevent *(*evo_http_socket_fn)(struct event_base *base, void *arg);

/**
 * Take ownership of an evhttp and track its connections. `http` must belong to the bridge's
 * loop and must not have accepted a connection yet. Configure it as usual, but pass
 * `new_socket` (NULL: plain sockets) here instead of calling evhttp_set_bevcb().
 *
 * If you keep a connection's bufferevent after evhttp has freed it, the connection counts as
 * open until you call bufferevent_free(); bufferevent_decref() is not enough once you have
 * set its callbacks.
 *
 * Threads: the bridge's.
 *
 * Returns: a server for evo_http_server_free(); or NULL with errno set, and the caller
 * still owns `http`.
 */
EVO_API evo_http_server *evo_http_server_new(evo_bridge *bridge, struct evhttp *http,
                                             evo_http_socket_fn new_socket, void *arg);

/**
 * Start a chain that stops a server gracefully. It closes the listeners, lets every request
 * that has begun get its reply, from this library or from plain evhttp calls, and closes
 * each connection once it is idle and the client has acknowledged all output. It succeeds
 * when no connection remains. An upgraded connection counts as busy until you free it.
 *
 * After `timeout_ms` (0: immediately; EVO_FOREVER: never), the drain aborts the busy connections
 * and fails with EVO_ETIMEDOUT. Cancelling it also aborts them. Their exchanges are cancelled,
 * and a request that is pending in a plain handler stays valid until that handler replies.
 *
 * Threads: the bridge's.
 *
 * Returns: a future, or NULL; errno is EALREADY for a second drain. The chain fails with
 * -ENOMEM if a connection could not be tracked, and with -EMFILE if evhttp closed one
 * with unacknowledged output and no descriptor was available to wait for the acknowledgement.
 */
EVO_API evo_future *evo_http_drain(evo_http_server *server, int64_t timeout_ms);

/**
 * Free a server and its evhttp, instead of evhttp_free(). A drain in progress fails
 * with EVO_ECANCELED. NULL is ignored.
 *
 * Threads: the bridge's.
 */
EVO_API void evo_http_server_free(evo_http_server *server);

#ifdef __cplusplus
}
#endif
#endif
