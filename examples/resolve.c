/* A bulk resolver: any number of names, a bounded number at a time.
 *
 *   resolve [FILE]    reads names from FILE or standard input, and prints each with its addresses
 */
#include <event2/event.h>
#include <evoffload/evoffload.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CONCURRENT_LOOKUPS = 64, MAX_LIST_SIZE = 256 << 20 };

static evo_bridge *bridge;
static evo_pool *pool;
static evo_bytes *name_list;
static char *unparsed_names; /* The remainder of `name_list`. */
static bool has_failed;

/* Replaces control characters in `name`, which a terminal would interpret. */
static void print_name(FILE *stream, const char *name)
{
    for (; *name; name++)
        fputc((unsigned char)*name < ' ' || *name == '\x7f' ? '?' : *name, stream);
}

static void report_error(const char *name, int status)
{
    has_failed = true;
    print_name(stderr, name);
    fprintf(stderr, ": %s\n", evo_strerror(status));
}

static int print_addresses(evo_task *task, void *name)
{
    const evo_addresses *addresses = evo_task_value(task);
    print_name(stdout, name);
    for (const struct addrinfo *entry = addresses->list; entry; entry = entry->ai_next) {
        char text[NI_MAXHOST];
        /* With NI_NUMERICHOST, getnameinfo() only formats the address, so it does not block. */
        if (!getnameinfo(entry->ai_addr, entry->ai_addrlen, text, sizeof text, NULL, 0,
                         NI_NUMERICHOST))
            printf(" %s", text);
    }
    putchar('\n');
    return 0;
}

static void start_next_lookup(void);

static void on_resolved(int status, void *name)
{
    if (status < 0)
        report_error(name, status);
    start_next_lookup();
}

static void start_next_lookup(void)
{
    static const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    for (char *name; (name = strsep(&unparsed_names, " \t\r\n"));) {
        if (!*name)
            continue;
        evo_future *future = evo_dns_getaddrinfo(bridge, pool, name, NULL, &hints);
        int status = evo_finally(evo_then_loop(future, print_addresses, name), on_resolved, name);
        if (status == 0)
            return;
        report_error(name, status);
    }
}

static int start_initial_lookups(evo_task *task, void *unused)
{
    (void)unused;
    name_list = evo_task_take_value(task);
    unparsed_names = name_list->data;
    for (int i = 0; i < MAX_CONCURRENT_LOOKUPS; i++)
        start_next_lookup();
    return 0;
}

static void on_list_read(int status, void *path)
{
    if (status < 0)
        report_error(path, status);
}

int main(int argc, char **argv)
{
    if (argc > 2) {
        fprintf(stderr, "usage: resolve [FILE]\n");
        return 2;
    }
    struct event_base *base = event_base_new();
    bridge = evo_bridge_new(base);
    /* Lookups use almost no CPU, so each concurrent lookup gets a thread. */
    pool =
        evo_pool_new(&(evo_pool_config){.name = "resolve", .max_threads = MAX_CONCURRENT_LOOKUPS});

    char *path = argc > 1 ? argv[1] : "/dev/stdin";
    evo_future *future = evo_fs_read_file(bridge, pool, path, MAX_LIST_SIZE);
    int status =
        evo_finally(evo_then_loop(future, start_initial_lookups, NULL), on_list_read, path);
    if (status < 0)
        report_error(path, status);
    else
        event_base_dispatch(base);

    evo_bridge_free(bridge);
    evo_pool_free(pool);
    event_base_free(base);
    free(name_list);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("standard output");
        has_failed = true;
    }
    return has_failed;
}
