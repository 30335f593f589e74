/* Forward and reverse queries through libc, with each result packed into a single allocation. */
#include "dns/lookup.h"
#include "fs/arguments.h"
#include "os/sockets.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* Indexes into a query's `options` and `arguments`. */
enum { FLAGS, HAS_HINTS, FAMILY, SOCKET_TYPE, PROTOCOL };
enum { HOST, SERVICE, ADDRESS = HOST };

/* errno must have been set to 0 before the call that returned `gai_code`. */
static int convert_gai_error(int gai_code)
{
    return gai_code == EAI_SYSTEM && errno != 0 ? -errno : EVO_EAI(gai_code);
}

static size_t get_aligned_address_size(const struct addrinfo *entry)
{
    size_t alignment = _Alignof(struct sockaddr_storage);
    return (entry->ai_addrlen + alignment - 1) / alignment * alignment;
}

/* The allocation contains the evo_addresses, the entries, their socket addresses, and then any
 * canonical names. */
static evo_addresses *pack_addresses(const struct addrinfo *first_entry)
{
    size_t count = 0;
    size_t addresses_size = 0;
    size_t names_size = 0;
    for (const struct addrinfo *entry = first_entry; entry; entry = entry->ai_next) {
        count++;
        addresses_size += get_aligned_address_size(entry);
        names_size += evo_get_string_size(entry->ai_canonname);
    }
    evo_addresses *packed =
        malloc(sizeof *packed + count * sizeof *first_entry + addresses_size + names_size);
    if (!packed)
        return NULL;
    *packed = (evo_addresses){.list = (struct addrinfo *)(packed + 1), .count = count};
    char *addresses = (char *)(packed->list + count);
    char *names = addresses + addresses_size;
    struct addrinfo *entry_copy = packed->list;
    for (const struct addrinfo *entry = first_entry; entry; entry = entry->ai_next, entry_copy++) {
        *entry_copy = *entry;
        entry_copy->ai_addr = memcpy(addresses, entry->ai_addr, entry->ai_addrlen);
        addresses += get_aligned_address_size(entry);
        entry_copy->ai_canonname =
            evo_append_bytes(&names, entry->ai_canonname, evo_get_string_size(entry->ai_canonname));
        entry_copy->ai_next = entry->ai_next ? entry_copy + 1 : NULL;
    }
    return packed;
}

static void *copy_addresses(const void *result)
{
    return pack_addresses(((const evo_addresses *)result)->list);
}

static bool is_decimal_number(const char *text)
{
    return text[0] != '\0' && text[strspn(text, "0123456789")] == '\0';
}

/* An IPv6 address may end in '%' and its zone. */
static bool is_numeric_address(const char *host)
{
    struct in6_addr address;
    char text[INET6_ADDRSTRLEN] = "";
    size_t length = strcspn(host, "%");
    if (length < sizeof text)
        memcpy(text, host, length);
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, text, &address) == 1;
}

static enum evo_query_source get_forward_query_source(const char *host, const char *service,
                                                      const struct addrinfo *hints)
{
    const int nonblocking_flags =
        AI_PASSIVE | AI_CANONNAME | AI_NUMERICHOST | AI_NUMERICSERV | EVO_AI_MAPPING;
    if (!host)
        return EVO_SOURCE_LOCAL;
    if (!is_numeric_address(host))
        return hints && hints->ai_flags & AI_NUMERICHOST ? EVO_SOURCE_LOCAL
                                                         : EVO_SOURCE_NAME_SERVER;
    bool is_nonblocking = hints && !(hints->ai_flags & ~nonblocking_flags) && !strchr(host, '%');
    return is_nonblocking && (!service || is_decimal_number(service)) ? EVO_SOURCE_NUMERIC
                                                                      : EVO_SOURCE_LOCAL;
}

static int resolve_addresses(const struct evo_query *query, void **result)
{
    const int *options = query->options;
    const char *service = query->arguments[SERVICE].data;
    /* glibc would truncate the port to 16 bits, and return a different port. */
    if (service && is_decimal_number(service) && strtoul(service, NULL, 10) > UINT16_MAX)
        return EVO_EAI(EAI_SERVICE);
    /* Only AI_NUMERICHOST makes POSIX guarantee that no name server is contacted. */
    int added_flags = query->source == EVO_SOURCE_NUMERIC ? AI_NUMERICHOST & ~options[FLAGS] : 0;
    struct addrinfo hints = {.ai_flags = options[FLAGS] | added_flags,
                             .ai_family = options[FAMILY],
                             .ai_socktype = options[SOCKET_TYPE],
                             .ai_protocol = options[PROTOCOL]};
    struct addrinfo *list;
    errno = 0;
    int gai_code = getaddrinfo(query->arguments[HOST].data, service,
                               options[HAS_HINTS] ? &hints : NULL, &list);
    if (gai_code != 0)
        return convert_gai_error(gai_code);
    for (struct addrinfo *entry = list; entry; entry = entry->ai_next)
        entry->ai_flags &= ~added_flags;
    *result = pack_addresses(list);
    freeaddrinfo(list);
    return *result ? 0 : -ENOMEM;
}

evo_future *evo_dns_getaddrinfo(evo_bridge *bridge, evo_pool *pool, const char *host,
                                const char *service, const struct addrinfo *hints)
{
    static struct evo_resolver resolver = {.resolve = resolve_addresses,
                                           .copy_result = copy_addresses};
    if (!host && !service)
        return EVO_INVALID_FUTURE("host and service are both NULL");
    struct evo_query query = {.resolver = &resolver,
                              .source = get_forward_query_source(host, service, hints),
                              .arguments = {[HOST] = {host, evo_get_string_size(host)},
                                            [SERVICE] = {service, evo_get_string_size(service)}}};
    /* NULL `hints` differ from zeroed hints: glibc then applies default flags. */
    if (hints) {
        query.options[HAS_HINTS] = true;
        query.options[FLAGS] = hints->ai_flags;
        query.options[FAMILY] = hints->ai_family;
        query.options[SOCKET_TYPE] = hints->ai_socktype;
        query.options[PROTOCOL] = hints->ai_protocol;
    }
    return evo_lookup_start(bridge, pool, &query, __func__);
}

static void *copy_names(const void *result)
{
    const evo_names *names = result;
    size_t host_size = evo_get_string_size(names->host);
    size_t service_size = evo_get_string_size(names->service);
    evo_names *packed = malloc(sizeof *packed + host_size + service_size);
    if (!packed)
        return NULL;
    char *cursor = (char *)(packed + 1);
    packed->host = evo_append_bytes(&cursor, names->host, host_size);
    packed->service = evo_append_bytes(&cursor, names->service, service_size);
    return packed;
}

static int resolve_names(const struct evo_query *query, void **result)
{
    struct sockaddr_storage address = {0};
    size_t length = query->arguments[ADDRESS].size;
    memcpy(&address, query->arguments[ADDRESS].data, length);
    char host[NI_MAXHOST];
    char service[NI_MAXHOST]; /* For a Unix socket, this is the socket's path. */
    errno = 0;
    int gai_code = getnameinfo((struct sockaddr *)&address, (socklen_t)length, host, sizeof host,
                               service, sizeof service, query->options[FLAGS]);
    if (gai_code != 0)
        return convert_gai_error(gai_code);
    *result = copy_names(&(evo_names){host, service});
    return *result ? 0 : -ENOMEM;
}

static enum evo_query_source get_reverse_query_source(int flags)
{
    if (!(flags & NI_NUMERICHOST))
        return EVO_SOURCE_NAME_SERVER;
    return flags & NI_NUMERICSERV ? EVO_SOURCE_NUMERIC : EVO_SOURCE_LOCAL;
}

evo_future *evo_dns_getnameinfo(evo_bridge *bridge, evo_pool *pool, const struct sockaddr *address,
                                size_t length, int flags)
{
    static struct evo_resolver resolver = {.resolve = resolve_names, .copy_result = copy_names};
    if (!address)
        return EVO_INVALID_FUTURE("address is NULL");
    if (length == 0 || length > sizeof(struct sockaddr_storage))
        return EVO_INVALID_FUTURE("length is %zu, but must be from 1 to %zu", length,
                                  sizeof(struct sockaddr_storage));
    struct evo_query query = {.resolver = &resolver,
                              .source = get_reverse_query_source(flags),
                              .options = {[FLAGS] = flags},
                              .arguments = {[ADDRESS] = {address, length}}};
    return evo_lookup_start(bridge, pool, &query, __func__);
}
