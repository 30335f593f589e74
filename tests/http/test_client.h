/* An HTTP client on a raw loopback socket, so that tests control every byte and every close. */
#ifndef TESTS_HTTP_TEST_CLIENT_H
#define TESTS_HTTP_TEST_CLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct test_client {
    int fd;
    void *session;  /* Created by `client_tls_layer`, or NULL. */
    bool is_at_eof; /* The server has closed the connection. */
    bool was_reset;
    char *input;
    size_t input_length;

    /* The latest reply. */
    char *head;
    char *body; /* Followed by a NUL. */
    size_t body_length;
};

enum { REPLY_TRUNCATED = -1 };

/* If set, a client calls this instead of blocking, to run a server on the same thread. */
extern void (*client_wait_hook)(void);

/* If set, clients send and receive through this layer, which requires `client_wait_hook`. The
 * results are those of send() and recv(). */
extern const struct client_tls_layer {
    void *(*open)(int fd);
    ssize_t (*send)(void *session, const void *data, size_t length);
    ssize_t (*receive)(void *session, void *data, size_t length);
    void (*shutdown_output)(void *session);
    void (*free)(void *session);
} * client_tls_layer;

/* Takes ownership of the connected socket `fd`. */
struct test_client client_adopt_socket(int fd);
/* Returns false if the connection is refused. */
bool client_try_connect(struct test_client *client, int port);
struct test_client client_connect(int port);
/* Returns false once the server has closed. */
bool client_write_bytes(struct test_client *client, const void *data, size_t length);
void client_send_text(struct test_client *client, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Sends an HTTP/1.1 GET. Each line of `headers` ends in CRLF. */
void client_send_get(struct test_client *client, const char *target, const char *headers);

/* Each returns the next reply's status code, or REPLY_TRUNCATED if the connection ends first. */
int client_read_head(struct test_client *client);
int client_read_reply(struct test_client *client);
int client_fetch_target(struct test_client *client, const char *target, const char *headers);

/* Reads the body after client_read_head(). Returns false if the body is truncated. */
bool client_read_body(struct test_client *client);
/* Waits for more input. Returns false at EOF. */
bool client_read_input(struct test_client *client);
/* Discards `length` bytes of input. Returns false if the connection ends first. */
bool client_skip_input(struct test_client *client, size_t length);
/* Waits until the server closes or sends. Returns true if it closed with no further data. */
bool client_is_at_eof(struct test_client *client);

/* Returns a header of the latest reply, valid until the next call, or "" if it has none. */
const char *client_get_header(const struct test_client *client, const char *name);

/* Returns the result of shutdown(). */
int client_shutdown_output(struct test_client *client);
void client_half_close(struct test_client *client);
/* Both free `client`: the first closes with FIN, the second with RST. */
void client_close(struct test_client *client);
void client_reset(struct test_client *client);

bool check_text(const char *actual, const char *expected, const char *file, int line);
#define CHECK_TEXT(actual, expected) check_text((actual), (expected), __FILE__, __LINE__)

#endif
