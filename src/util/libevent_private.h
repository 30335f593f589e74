/* Every use of libevent internals, each with its reason. libevent installs these struct
 * definitions, but does not guarantee their stability. Checked against 2.1.10 to 2.1.12, and
 * 2.2. */
#ifndef EVO_UTIL_LIBEVENT_PRIVATE_H
#define EVO_UTIL_LIBEVENT_PRIVATE_H

#include <errno.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_struct.h>
#include <event2/event_struct.h>
#include <event2/http.h>
#include <event2/http_struct.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

/* The amalgamation has no configure script to check the version. */
#if defined(EVO_WITH_HTTP) && EVENT__NUMERIC_VERSION < 0x02010a00
#error "the HTTP layer needs libevent 2.1.10 or later"
#endif

/* A pending event keeps event_base_dispatch() running, and an active one delays events of lower
 * priority. No public function exempts an event from either. Call this after event_assign(). */
static inline void evo_libevent_make_internal(struct event *event)
{
    event->ev_evcallback.evcb_flags |= EVLIST_INTERNAL;
}

/* Properties of the libevent that the process is linked with, which its headers do not provide. */
struct evo_libevent_layout {
    _Atomic(const struct bufferevent_ops *) socket_ops; /* The `be_ops` of a plain socket. */
    atomic_size_t parent_offset; /* Of the `parent` field of an evbuffer; 0 if there is none. */
};

/* The first call reads the layout from a temporary bufferevent on `base`. Concurrent first calls
 * store the same values. Returns NULL if out of memory. */
static inline const struct evo_libevent_layout *evo_libevent_get_layout(struct event_base *base)
{
    enum { MAX_PARENT_OFFSET = 32 * sizeof(void *) };
    static struct evo_libevent_layout layout;
    if (layout.socket_ops)
        return &layout;
    struct bufferevent *probe = bufferevent_socket_new(base, -1, 0);
    if (!probe)
        return NULL;
    const char *output = (const char *)bufferevent_get_output(probe);
    size_t offset = 0;
    while (offset < MAX_PARENT_OFFSET &&
           memcmp(output + offset, (void *)&probe, sizeof(void *)) != 0)
        offset += sizeof(void *);
    layout.parent_offset = offset < MAX_PARENT_OFFSET ? offset : 0;
    layout.socket_ops = probe->be_ops;
    bufferevent_free(probe);
    return &layout;
}

/* No public function distinguishes a plain socket from a TLS socket without linking the TLS
 * library. Returns false if out of memory. */
static inline bool evo_libevent_is_plain_socket(struct bufferevent *connection)
{
    const struct evo_libevent_layout *layout =
        evo_libevent_get_layout(bufferevent_get_base(connection));
    return layout && connection->be_ops == layout->socket_ops;
}

/* Sets `*owner` to the bufferevent whose output is `buffer`, or to NULL. No public function returns
 * the `parent` field of an evbuffer, and that struct is not installed. Returns 0, -ENOMEM, or
 * -ENOTSUP if there is no such field. */
static inline int evo_libevent_find_buffer_owner(struct event_base *base,
                                                 const struct evbuffer *buffer,
                                                 struct bufferevent **owner)
{
    const struct evo_libevent_layout *layout = evo_libevent_get_layout(base);
    *owner = NULL;
    if (!layout || !layout->parent_offset)
        return layout ? -ENOTSUP : -ENOMEM;
    memcpy((void *)owner, (const char *)buffer + layout->parent_offset, sizeof(void *));
    if (*owner && bufferevent_get_output(*owner) != buffer)
        *owner = NULL;
    return 0;
}

/* No public function undoes evhttp_request_own(), and evhttp_free() leaves an owned request
 * pointing at a freed connection. 2.2 does not export the flag's name, so find its bit by calling
 * evhttp_request_own(). */
static inline void evo_libevent_clear_owned_flag(struct evhttp_request *request)
{
    int flags = request->flags;
    request->flags = 0;
    evhttp_request_own(request);
    request->flags = flags & ~request->flags;
}

/* No public function returns a request's HTTP version. Versions before 1.0 count as 1.0. */
static inline bool evo_libevent_is_http_1_0(const struct evhttp_request *request)
{
    return request->major < 1 || request->minor < 1;
}

/* libevent 2.1 treats an absolute URI for another host as a proxy request, and then uses
 * Proxy-Connection instead of Connection. No public function reports this. */
static inline bool evo_libevent_is_for_proxy(const struct evhttp_request *request)
{
#ifdef EVHTTP_PROXY_REQUEST
    return request->flags & EVHTTP_PROXY_REQUEST;
#else
    (void)request;
    return false;
#endif
}

/* Sets the response code and reason phrase of `request` without writing any output. No public
 * function does only that, but evhttp_send_reply_start() returns early if `evcon` is NULL. */
static inline void evo_libevent_set_reply_code(struct evhttp_request *request, int code)
{
    struct evhttp_connection *connection = request->evcon;
    request->evcon = NULL;
    evhttp_send_reply_start(request, code, NULL);
    request->evcon = connection;
    request->chunked = 0;
}

/* No public function returns a bufferevent's write timeout. It is zero if none is set. */
static inline struct timeval evo_libevent_get_write_timeout(const struct bufferevent *socket)
{
    return socket->timeout_write;
}

/* evhttp runs the on_complete callback only in the call that also closes or reuses the connection,
 * which leaves no time for a lingering close. */
static inline void evo_libevent_run_on_complete(struct evhttp_request *request)
{
    if (request->on_complete_cb)
        request->on_complete_cb(request, request->on_complete_cb_arg);
}

/* No public function returns a method's name. These are in the order of their bits in enum
 * evhttp_cmd_type. */
#define EVO_LIBEVENT_2_1_METHODS                                                                   \
    "GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS", "TRACE", "CONNECT", "PATCH"
#ifdef EVHTTP_REQ_MAX
#define EVO_LIBEVENT_METHODS                                                                       \
    EVO_LIBEVENT_2_1_METHODS, "PROPFIND", "PROPPATCH", "MKCOL", "LOCK", "UNLOCK", "COPY", "MOVE"
#else
#define EVO_LIBEVENT_METHODS EVO_LIBEVENT_2_1_METHODS
#endif

#endif
