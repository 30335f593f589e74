/* A client loop that runs file operations and DNS lookups on the environment's pools and the
 * default pools. Some of its chains time out or are cancelled. */
#include "stress/faults.h"
#include "stress/workload.h"

#include <errno.h>
#include <event2/event.h>
#include <evoffload/dns.h>
#include <evoffload/fs.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_CHAINS = 12 };

static const char file_contents[] = "expected contents of a file";

struct io_chain {
    struct client *client;
    evo_bridge *bridge;
    evo_pool *pool;
    char path[64];
    bool may_be_interrupted, result_verified;
    int completion_count;
};

static int check_bytes(evo_task *task, void *arg)
{
    const evo_bytes *bytes = evo_task_value(task);
    REQUIRE(bytes->length == strlen(file_contents) && strcmp(bytes->data, file_contents) == 0);
    ((struct io_chain *)arg)->result_verified = true;
    return 0;
}

static int read_opened_file(evo_task *task, void *arg)
{
    struct io_chain *chain = arg;
    return evo_compose(task, evo_fs_read(chain->bridge, chain->pool, evo_task_value(task), 99, 0));
}

static int read_written_file(evo_task *task, void *arg)
{
    struct io_chain *chain = arg;
    if (is_one_in(&chain->client->rng_state, 2))
        return evo_compose(task, evo_fs_read_file(chain->bridge, chain->pool, chain->path, 99));
    evo_future *open_future = evo_fs_open(chain->bridge, chain->pool, chain->path, O_RDONLY, 0);
    return evo_compose(task, evo_then_loop(open_future, read_opened_file, chain));
}

static evo_future *write_and_read_file(struct io_chain *chain)
{
    evo_future *write_future = evo_fs_replace(chain->bridge, chain->pool, chain->path,
                                              file_contents, strlen(file_contents), 0600);
    return evo_then_loop(evo_then_loop(write_future, read_written_file, chain), check_bytes, chain);
}

static int check_loopback(evo_task *task, void *arg)
{
    const evo_addresses *addresses = evo_task_value(task);
    const struct sockaddr_in *first_address = (const void *)addresses->list->ai_addr;
    REQUIRE_EQ(ntohl(first_address->sin_addr.s_addr), INADDR_LOOPBACK);
    REQUIRE_EQ(ntohs(first_address->sin_port), 80);
    ((struct io_chain *)arg)->result_verified = true;
    return 0;
}

static evo_future *resolve_loopback(struct io_chain *chain)
{
    struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    const char *host = is_one_in(&chain->client->rng_state, 2) ? "localhost" : "127.0.0.1";
    evo_future *lookup_future = evo_dns_getaddrinfo(chain->bridge, chain->pool, host, "80", &hints);
    return evo_then_loop(lookup_future, check_loopback, chain);
}

static void on_chain_done(int status, void *arg)
{
    struct io_chain *chain = arg;
    REQUIRE_EQ(chain->completion_count++, 0);
    bool interrupted = status == EVO_ECANCELED || status == EVO_ETIMEDOUT;
    if (!(chain->may_be_interrupted && interrupted) &&
        !(chain->client->workload->environment.may_reject && is_rejection_status(status)))
        REQUIRE(CHECK_EQ(status, 0) && chain->result_verified);
}

static void start_chain(struct io_chain *chain, evo_scope *scope)
{
    uint64_t *rng_state = &chain->client->rng_state;
    if (!is_one_in(rng_state, 3))
        chain->pool =
            chain->client->workload->environment.targets[get_random_below(rng_state, TARGET_COUNT)];
    evo_future *future =
        is_one_in(rng_state, 2) ? write_and_read_file(chain) : resolve_loopback(chain);
    chain->may_be_interrupted = is_one_in(rng_state, 3);
    if (chain->may_be_interrupted)
        future = is_one_in(rng_state, 2) ? evo_timeout(future, get_random_below(rng_state, 2))
                                         : evo_in_scope(future, scope);
    REQUIRE_EQ(evo_finally(future, on_chain_done, chain), 0);
}

void run_io_batch(struct client *client)
{
    char directory[] = "/tmp/evo-soak-XXXXXX";
    struct io_chain chains[MAX_CHAINS];
    struct event_base *base = create_base_or_abort(true);
    evo_bridge *bridge = evo_bridge_new(base);
    evo_scope *scope = evo_scope_new(bridge);
    REQUIRE(scope && mkdtemp(directory));
    int chain_count = 1 + get_random_below(&client->rng_state, MAX_CHAINS);
    for (int i = 0; i < chain_count; i++) {
        chains[i] = (struct io_chain){.client = client, .bridge = bridge};
        snprintf(chains[i].path, sizeof chains[i].path, "%s/%d", directory, i / 2);
        start_chain(&chains[i], scope);
    }
    for (int iteration_count = get_random_below(&client->rng_state, 4); iteration_count > 0;
         iteration_count--)
        REQUIRE(event_base_loop(base, EVLOOP_ONCE) >= 0);
    REQUIRE_EQ(evo_scope_close(scope, NULL, NULL), 0);
    REQUIRE(event_base_dispatch(base) >= 0);
    for (int i = 0; i < chain_count; i++) {
        REQUIRE_EQ(chains[i].completion_count, 1);
        REQUIRE(unlink(chains[i].path) == 0 || errno == ENOENT);
    }
    /* rmdir() fails if evo_fs_replace() leaked its temporary file. */
    REQUIRE_EQ(rmdir(directory), 0);
    evo_bridge_free(bridge);
    event_base_free(base);
    client->io_operation_count += chain_count;
}
