/* EVO_TEST_HTTP=tls-socket or tls-filter runs every test over that kind of bufferevent. */
#include "http/test_server.h"

#include <event2/bufferevent_ssl.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

static SSL_CTX *server_context;
static SSL_CTX *client_context;

static struct bufferevent *create_tls_socket(struct event_base *base, void *arg)
{
    (void)arg;
    return bufferevent_openssl_socket_new(base, -1, SSL_new(server_context),
                                          BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE);
}

static struct bufferevent *create_tls_filter(struct event_base *base, void *arg)
{
    (void)arg;
    struct bufferevent *socket = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    return bufferevent_openssl_filter_new(base, socket, SSL_new(server_context),
                                          BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE);
}

/* The first write performs the handshake. */
static void *open_session(int fd)
{
    SSL *session = SSL_new(client_context);
    REQUIRE(session && SSL_set_fd(session, fd) == 1 && fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
    SSL_set_connect_state(session);
    return session;
}

static ssize_t convert_to_socket_result(SSL *session, int byte_count)
{
    if (byte_count > 0)
        return byte_count;
    int saved_errno = errno;
    int error = SSL_get_error(session, byte_count);
    ERR_clear_error();
    bool would_block = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
    errno = would_block ? EAGAIN : saved_errno;
    return would_block || (error == SSL_ERROR_SYSCALL && saved_errno) ? -1 : 0;
}

static ssize_t send_tls(void *session, const void *data, size_t length)
{
    errno = 0;
    ssize_t byte_count = convert_to_socket_result(session, SSL_write(session, data, (int)length));
    return byte_count ? byte_count : -1;
}

static ssize_t receive_tls(void *session, void *data, size_t length)
{
    errno = 0;
    return convert_to_socket_result(session, SSL_read(session, data, (int)length));
}

static void send_close_notify(void *session)
{
    SSL_shutdown(session);
    ERR_clear_error();
}

static void free_session(void *session)
{
    SSL_free(session);
}

static EVP_PKEY *generate_key(void)
{
    EVP_PKEY *key = NULL;
    EVP_PKEY_CTX *key_context = EVP_PKEY_CTX_new_id(EVP_PKEY_ED25519, NULL);
    REQUIRE(key_context && EVP_PKEY_keygen_init(key_context) == 1 &&
            EVP_PKEY_keygen(key_context, &key) == 1);
    EVP_PKEY_CTX_free(key_context);
    return key;
}

static void install_certificate(void)
{
    EVP_PKEY *key = generate_key();
    X509 *certificate = X509_new();
    REQUIRE(certificate && X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
            X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) &&
            X509_set_pubkey(certificate, key) && X509_sign(certificate, key, NULL));
    REQUIRE(SSL_CTX_use_certificate(server_context, certificate) == 1 &&
            SSL_CTX_use_PrivateKey(server_context, key) == 1);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

__attribute__((constructor)) static void select_tls_variant(void)
{
    static const struct client_tls_layer layer = {open_session, send_tls, receive_tls,
                                                  send_close_notify, free_session};
    bool uses_filter = is_test_variant("tls-filter");
    if (!uses_filter && !is_test_variant("tls-socket"))
        return;
    server_context = SSL_CTX_new(TLS_server_method());
    client_context = SSL_CTX_new(TLS_client_method());
    REQUIRE(server_context && client_context);
    install_certificate();
    /* An unread session ticket would make the client's close() send RST instead of FIN. */
    SSL_CTX_set_num_tickets(server_context, 0);
    server_socket_factory = uses_filter ? create_tls_filter : create_tls_socket;
    client_tls_layer = &layer;
}
