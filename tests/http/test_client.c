#include "http/test_client.h"

#include "support/harness.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { READ_SIZE = 64 * 1024 };

void (*client_wait_hook)(void);
const struct client_tls_layer *client_tls_layer;

bool check_text(const char *actual, const char *expected, const char *file, int line)
{
    bool is_equal = actual && strcmp(actual, expected) == 0;
    if (!harness_check(is_equal, "the texts are equal", file, line))
        fprintf(stderr, "    actual \"%.300s\", expected \"%s\"\n", actual ? actual : "NULL",
                expected);
    return is_equal;
}

struct test_client client_adopt_socket(int fd)
{
    return (struct test_client){.fd = fd,
                                .session = client_tls_layer ? client_tls_layer->open(fd) : NULL};
}

bool client_try_connect(struct test_client *client, int port)
{
    *client = (struct test_client){.fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    REQUIRE(client->fd >= 0);
    /* A fixed-size receive buffer, so that a client that stops reading soon blocks the server. */
    setsockopt(client->fd, SOL_SOCKET, SO_RCVBUF, &(int){128 * 1024}, sizeof(int));
    setsockopt(client->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    if (connect(client->fd, (struct sockaddr *)&address, sizeof address) != 0) {
        close(client->fd);
        return false;
    }
    *client = client_adopt_socket(client->fd);
    return true;
}

struct test_client client_connect(int port)
{
    struct test_client client;
    REQUIRE(client_try_connect(&client, port));
    return client;
}

static bool should_retry(ssize_t byte_count)
{
    if (byte_count >= 0 || errno != EAGAIN || !client_wait_hook)
        return byte_count < 0 && errno == EINTR;
    client_wait_hook();
    return true;
}

bool client_write_bytes(struct test_client *client, const void *data, size_t length)
{
    for (size_t sent_count = 0; sent_count < length;) {
        const char *remaining = (const char *)data + sent_count;
        ssize_t byte_count = client->session ? client_tls_layer->send(client->session, remaining,
                                                                      length - sent_count)
                                             : send(client->fd, remaining, length - sent_count,
                                                    client_wait_hook ? MSG_DONTWAIT : 0);
        if (byte_count >= 0)
            sent_count += (size_t)byte_count;
        else if (!should_retry(byte_count))
            return false;
    }
    return true;
}

void client_send_text(struct test_client *client, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    REQUIRE(length >= 0);
    client_write_bytes(client, text, (size_t)length);
    free(text);
}

void client_send_get(struct test_client *client, const char *target, const char *headers)
{
    client_send_text(client, "GET %s HTTP/1.1\r\nHost: test\r\n%s\r\n", target, headers);
}

static char *resize_block(char *block, size_t size)
{
    char *new_block = realloc(block, size);
    REQUIRE(new_block);
    return new_block;
}

bool client_read_input(struct test_client *client)
{
    client->input = resize_block(client->input, client->input_length + READ_SIZE + 1);
    char *destination = client->input + client->input_length;
    ssize_t byte_count;
    do
        byte_count =
            client->session
                ? client_tls_layer->receive(client->session, destination, READ_SIZE)
                : recv(client->fd, destination, READ_SIZE, client_wait_hook ? MSG_DONTWAIT : 0);
    while (should_retry(byte_count));
    client->was_reset |= byte_count < 0 && errno == ECONNRESET;
    client->is_at_eof = byte_count <= 0;
    client->input_length += client->is_at_eof ? 0 : (size_t)byte_count;
    client->input[client->input_length] = '\0';
    return !client->is_at_eof;
}

/* Consumes `length` bytes, and copies them to `output` unless it is NULL. Returns the number
 * consumed, which is less at EOF. */
static size_t consume_input(struct test_client *client, char *output, size_t length)
{
    size_t consumed_count = 0;
    while (consumed_count < length && (client->input_length || client_read_input(client))) {
        size_t byte_count = length - consumed_count < client->input_length ? length - consumed_count
                                                                           : client->input_length;
        if (output)
            memcpy(output + consumed_count, client->input, byte_count);
        client->input_length -= byte_count;
        memmove(client->input, client->input + byte_count, client->input_length + 1);
        consumed_count += byte_count;
    }
    return consumed_count;
}

bool client_skip_input(struct test_client *client, size_t length)
{
    return consume_input(client, NULL, length) == length;
}

/* Returns the input up to and including `delimiter`, which the caller must free(); or NULL at
 * EOF. */
static char *read_until_delimiter(struct test_client *client, const char *delimiter)
{
    const char *match;
    while (!client->input || !(match = strstr(client->input, delimiter))) {
        if (!client_read_input(client))
            return NULL;
    }
    size_t length = (size_t)(match - client->input) + strlen(delimiter);
    char *text = strndup(client->input, length);
    client_skip_input(client, length);
    return text;
}

static bool append_to_body(struct test_client *client, size_t length)
{
    client->body = resize_block(client->body, client->body_length + length + 1);
    size_t consumed_count = consume_input(client, client->body + client->body_length, length);
    client->body_length += consumed_count;
    client->body[client->body_length] = '\0';
    return consumed_count == length;
}

static bool read_chunks(struct test_client *client)
{
    for (;;) {
        char *line = read_until_delimiter(client, "\r\n");
        if (!line)
            return false;
        char *end;
        size_t length = strtoul(line, &end, 16);
        CHECK(end != line && *end == '\r');
        free(line);
        if (!append_to_body(client, length) || !client_skip_input(client, 2))
            return false;
        if (length == 0)
            return true;
    }
}

int client_read_head(struct test_client *client)
{
    free(client->head);
    client->head = read_until_delimiter(client, "\r\n\r\n");
    client->body_length = 0;
    append_to_body(client, 0);
    if (!client->head || !CHECK(strncmp(client->head, "HTTP/1.", strlen("HTTP/1.")) == 0))
        return REPLY_TRUNCATED;
    return (int)strtol(client->head + strlen("HTTP/1.1 "), NULL, 10);
}

bool client_read_body(struct test_client *client)
{
    if (*client_get_header(client, "Transfer-Encoding"))
        return read_chunks(client);
    const char *length = client_get_header(client, "Content-Length");
    if (*length)
        return append_to_body(client, strtoul(length, NULL, 10));
    while (append_to_body(client, READ_SIZE))
        continue;
    return !client->was_reset;
}

int client_read_reply(struct test_client *client)
{
    int code = client_read_head(client);
    bool has_no_body = code == REPLY_TRUNCATED || code == 204 || code == 304;
    return has_no_body || client_read_body(client) ? code : REPLY_TRUNCATED;
}

int client_fetch_target(struct test_client *client, const char *target, const char *headers)
{
    client_send_get(client, target, headers);
    return client_read_reply(client);
}

bool client_is_at_eof(struct test_client *client)
{
    return client->input_length == 0 && !client_read_input(client);
}

const char *client_get_header(const struct test_client *client, const char *name)
{
    static char value[512];
    snprintf(value, sizeof value, "\r\n%s: ", name);
    const char *line = client->head ? strcasestr(client->head, value) : NULL;
    if (!line)
        return "";
    CHECK(!strcasestr(line + 1, value));
    const char *start = line + strlen(value);
    snprintf(value, sizeof value, "%.*s", (int)strcspn(start, "\r"), start);
    return value;
}

int client_shutdown_output(struct test_client *client)
{
    if (client->session)
        client_tls_layer->shutdown_output(client->session);
    return shutdown(client->fd, SHUT_WR);
}

void client_half_close(struct test_client *client)
{
    CHECK_EQ(client_shutdown_output(client), 0);
}

static void free_client(struct test_client *client)
{
    if (client->session)
        client_tls_layer->free(client->session);
    close(client->fd);
    free(client->input);
    free(client->head);
    free(client->body);
}

void client_close(struct test_client *client)
{
    if (client->session)
        client_tls_layer->shutdown_output(client->session);
    free_client(client);
}

void client_reset(struct test_client *client)
{
    setsockopt(client->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    free_client(client);
}
