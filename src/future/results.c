/* The evo_results accessors. */
#include "future/results.h"

#include "util/misuse.h"

#include <stdlib.h>

evo_results *evo_results_new(size_t count)
{
    evo_results *results = calloc(1, sizeof *results + count * sizeof(struct evo_result));
    if (results)
        results->count = count;
    return results;
}

static void destroy_results(void *results)
{
    evo_results_free(results);
}

/* Nested results are queued on `next_to_free` instead of being freed recursively, to bound stack
 * use. */
void evo_results_free(evo_results *results)
{
    while (results) {
        for (size_t i = 0; i < results->count; i++) {
            struct evo_value *value = &results->entries[i].value;
            if (value->pointer && value->destroy == destroy_results) {
                evo_results *nested = value->pointer;
                evo_value_notify_observers(value, false);
                nested->next_to_free = results->next_to_free;
                results->next_to_free = nested;
            } else {
                evo_value_destroy(value);
            }
        }
        evo_results *next = results->next_to_free;
        free(results);
        results = next;
    }
}

struct evo_value evo_results_to_value(evo_results *results)
{
    struct evo_value value = {.pointer = results, .destroy = destroy_results};
    struct evo_value_observer **tail = &value.observers;
    for (size_t i = 0; i < results->count; i++) {
        *tail = results->entries[i].value.observers;
        results->entries[i].value.observers = NULL;
        while (*tail)
            tail = &(*tail)->next;
    }
    return value;
}

size_t evo_results_count(const evo_results *results)
{
    if (!results)
        EVO_INVALID("results is NULL");
    return results ? results->count : 0;
}

static bool check_index(const evo_results *results, size_t index, const char *function_name)
{
    if (results && index < results->count)
        return true;
    if (results)
        evo_log_misuse(function_name, "index is %zu, but results has %zu entries", index,
                       results->count);
    else
        evo_log_misuse(function_name, "results is NULL");
    return false;
}

int evo_results_status(const evo_results *results, size_t index)
{
    return check_index(results, index, __func__) ? results->entries[index].status : -EINVAL;
}

void *evo_results_value(const evo_results *results, size_t index)
{
    return check_index(results, index, __func__) ? results->entries[index].value.pointer : NULL;
}

void *evo_results_take(evo_results *results, size_t index)
{
    if (!check_index(results, index, __func__))
        return NULL;
    return evo_value_take(&results->entries[index].value).pointer;
}
