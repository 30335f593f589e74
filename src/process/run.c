/* The part of evo_process_run() that runs on the loop: it validates and copies the arguments. */
#include "fs/arguments.h"
#include "future/operation.h"
#include "os/spawn.h"
#include "process/child.h"

#include <stdlib.h>

enum { DEFAULT_MAX_OUTPUT = 16 << 20, DEFAULT_GRACE_MS = 1000 };

struct request {
    struct evo_command command;
    evo_pool *pool;
    char *vectors[]; /* `argv` and `environment`, followed by their strings and the input. */
};

/* Adds the size of the strings in `vector` to `*size`. Returns the number of elements, including
 * the terminating NULL. */
static size_t measure_string_vector(const char *const *vector, size_t *size)
{
    size_t length = 0;
    for (; vector && vector[length]; length++)
        *size += evo_get_string_size(vector[length]);
    return length + 1;
}

static char **copy_string_vector(char **destination, const char *const *vector, size_t length,
                                 char **cursor)
{
    for (size_t i = 0; i + 1 < length; i++)
        destination[i] = evo_append_bytes(cursor, vector[i], evo_get_string_size(vector[i]));
    destination[length - 1] = NULL;
    return destination;
}

static struct request *new_request(const char *const *argv, const evo_process_config *config)
{
    const char *const *environment =
        config->environment ? config->environment : evo_get_environment();
    size_t size = sizeof(struct request);
    size_t argv_length = measure_string_vector(argv, &size);
    size_t environment_length = measure_string_vector(environment, &size);
    size += (argv_length + environment_length) * sizeof(char *);
    struct request *request =
        config->input_length <= SIZE_MAX - size ? malloc(size + config->input_length) : NULL;
    if (!request)
        return NULL;
    char *cursor = (char *)(request->vectors + argv_length + environment_length);
    struct evo_command *command = &request->command;
    command->argv = copy_string_vector(request->vectors, argv, argv_length, &cursor);
    command->environment = copy_string_vector(request->vectors + argv_length, environment,
                                              environment_length, &cursor);
    command->input = evo_append_bytes(&cursor, config->input, config->input_length);
    command->input_length = config->input_length;
    command->max_output = config->max_output ? config->max_output : DEFAULT_MAX_OUTPUT;
    command->grace_ms = config->grace_ms ? config->grace_ms : DEFAULT_GRACE_MS;
    command->timeout_ms = config->timeout_ms ? config->timeout_ms : EVO_FOREVER;
    return request;
}

static evo_future *submit_request(evo_bridge *bridge, void *arg)
{
    struct request *request = arg;
    return evo_submit(bridge, request->pool, evo_child_run, &request->command);
}

evo_future *evo_process_run(evo_bridge *bridge, evo_pool *pool, const char *const *argv,
                            const evo_process_config *config)
{
    static const evo_process_config default_config;
    if (!config)
        config = &default_config;
    if (!pool)
        return EVO_INVALID_FUTURE("pool is NULL; subprocesses have no default pool");
    if (!argv || !argv[0])
        return EVO_INVALID_FUTURE("%s is NULL", argv ? "argv[0]" : "argv");
    if (!config->input && config->input_length > 0)
        return EVO_INVALID_FUTURE("input is NULL, but input_length is %zu", config->input_length);
    if (!evo_is_duration(config->grace_ms) && config->grace_ms != EVO_FOREVER)
        return EVO_INVALID_FUTURE("grace_ms is %" PRId64
                                  ", but must be from 0 to EVO_MAX_DURATION_MS, or EVO_FOREVER",
                                  config->grace_ms);
    if (!evo_is_duration(config->timeout_ms) && config->timeout_ms != EVO_FOREVER)
        return EVO_INVALID_FUTURE("timeout_ms is %" PRId64
                                  ", but must be from 0 to EVO_MAX_DURATION_MS, or EVO_FOREVER",
                                  config->timeout_ms);
    if (EVO_CHECK_RESERVED(config, __func__))
        return evo_no_future(-EINVAL);
    struct request *request = new_request(argv, config);
    if (!request)
        return evo_no_future(-ENOMEM);
    request->pool = pool;
    return evo_using_with_thread_safe_release(bridge, submit_request, request, free);
}
