/* Adds the two kinds of TLS bufferevent to `transports`. */
#include "stream/connection.h"

#include <event2/bufferevent_ssl.h>
#include <openssl/ssl.h>

/* An anonymous cipher needs no certificate. */
static SSL *create_session(void)
{
    static SSL_CTX *context;
    if (!context) {
        context = SSL_CTX_new(TLS_method());
        REQUIRE(context && SSL_CTX_set_max_proto_version(context, TLS1_2_VERSION) &&
                SSL_CTX_set_cipher_list(context, "AECDH:@SECLEVEL=0"));
    }
    return SSL_new(context);
}

static enum bufferevent_ssl_state get_initial_state(bool is_server)
{
    return is_server ? BUFFEREVENT_SSL_ACCEPTING : BUFFEREVENT_SSL_CONNECTING;
}

static struct bufferevent *create_tls_socket_end(int fd, bool is_server)
{
    return bufferevent_openssl_socket_new(fixture.base, fd, create_session(),
                                          get_initial_state(is_server), BEV_OPT_CLOSE_ON_FREE);
}

static struct bufferevent *create_tls_filter_end(int fd, bool is_server)
{
    return bufferevent_openssl_filter_new(fixture.base, create_socket_end(fd, is_server),
                                          create_session(), get_initial_state(is_server),
                                          BEV_OPT_CLOSE_ON_FREE);
}

__attribute__((constructor)) static void register_tls_transports(void)
{
    register_transport(create_tls_socket_end);
    register_transport(create_tls_filter_end);
}
