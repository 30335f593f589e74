/* EVO_TEST_HTTP=filter runs every test through a filter with synchronous callbacks.
 * EVO_TEST_HTTP=allocator gives libevent an allocator whose blocks are invalid for free(). */
#include "http/test_server.h"

#include <stddef.h>
#include <stdlib.h>

enum { BLOCK_HEADER_SIZE = sizeof(max_align_t) };

static void *resize_block(void *block, size_t size)
{
    char *start =
        realloc(block ? (char *)block - BLOCK_HEADER_SIZE : NULL, size + BLOCK_HEADER_SIZE);
    if (!start)
        return NULL;
    memset(start, 0, BLOCK_HEADER_SIZE);
    return start + BLOCK_HEADER_SIZE;
}

static void *allocate_block(size_t size)
{
    return resize_block(NULL, size);
}

static void free_block(void *block)
{
    if (block)
        free((char *)block - BLOCK_HEADER_SIZE);
}

static struct bufferevent *create_filter(struct event_base *base, void *arg)
{
    (void)arg;
    struct bufferevent *socket = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    return bufferevent_filter_new(socket, NULL, NULL, BEV_OPT_CLOSE_ON_FREE, NULL, NULL);
}

__attribute__((constructor)) static void select_variant(void)
{
    if (is_test_variant("allocator"))
        event_set_mem_functions(allocate_block, resize_block, free_block);
    if (is_test_variant("filter"))
        server_socket_factory = create_filter;
}
