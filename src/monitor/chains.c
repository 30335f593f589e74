/* A chain is a tree of futures, and waits for whatever its leaves wait for. The dump lists the
 * oldest chains, and summarizes the others, so its size does not depend on their number. */
#include "monitor/chains.h"

#include "future/introspection.h"
#include "monitor/format.h"
#include "pool/introspection.h"
#include "pool/pool.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_LISTED_CHAINS = 20, MAX_WAIT_GROUPS = 16 };

/* The position of one sample in its tree. */
struct tree_node {
    enum { NODE_UNVISITED, NODE_ON_PATH, NODE_RESOLVED } state;
    bool has_children, is_listed;
    size_t root_index;
    size_t child_index; /* While NODE_ON_PATH: the previous node of the path. */
    const char *label;  /* The sample's label, or else that of its nearest labelled ancestor. */
};

struct chain_forest {
    struct evo_future_sample *samples;
    struct tree_node *nodes;
    size_t count;
};

/* The futures that have the same label and wait for the same thing. */
struct wait_group {
    const struct evo_future_sample *first_sample;
    const char *label;
    size_t future_count;
};

/* Resolves `index` and its ancestors, each once, so the whole forest takes linear time. A sample
 * whose parent is unused or closes a cycle becomes a root. */
static void resolve_root(const struct chain_forest *forest, size_t index)
{
    struct tree_node *nodes = forest->nodes;
    size_t path_end = EVO_NO_PARENT;
    for (; index != EVO_NO_PARENT && nodes[index].state == NODE_UNVISITED;
         index = forest->samples[index].parent_index) {
        size_t *parent_index = &forest->samples[index].parent_index;
        nodes[index].state = NODE_ON_PATH;
        nodes[index].child_index = path_end;
        path_end = index;
        if (*parent_index != EVO_NO_PARENT &&
            (!forest->samples[*parent_index].id || nodes[*parent_index].state == NODE_ON_PATH))
            *parent_index = EVO_NO_PARENT;
    }
    for (index = path_end; index != EVO_NO_PARENT; index = nodes[index].child_index) {
        const struct evo_future_sample *sample = &forest->samples[index];
        struct tree_node *parent =
            sample->parent_index == EVO_NO_PARENT ? NULL : &nodes[sample->parent_index];
        nodes[index].state = NODE_RESOLVED;
        nodes[index].root_index = parent ? parent->root_index : index;
        nodes[index].label = parent && !sample->label[0] ? parent->label : sample->label;
        if (parent)
            parent->has_children = true;
        /* A combinator or timeout is younger than the futures that it wraps. */
        struct evo_future_sample *root = &forest->samples[nodes[index].root_index];
        root->start_ns = EVO_MIN(root->start_ns, sample->start_ns);
    }
}

static bool is_chain_root(const struct chain_forest *forest, size_t index)
{
    return forest->samples[index].id && forest->samples[index].parent_index == EVO_NO_PARENT;
}

/* Returns false if the future at `index` waits only for its children. */
static bool has_own_wait(const struct chain_forest *forest, size_t index)
{
    const struct evo_future_sample *sample = &forest->samples[index];
    return sample->id && (sample->wait_description || !forest->nodes[index].has_children);
}

static const char *get_wait_description(const struct evo_future_sample *sample)
{
    return sample->wait_description ? sample->wait_description : "the loop";
}

struct pool_search {
    uint64_t pool_id;
    struct evo_short_text name;
};

static void copy_name_if_id_matches(evo_pool *pool, void *context)
{
    struct pool_search *search = context;
    if (evo_pool_get_id(pool) == search->pool_id)
        search->name = evo_format_name(pool->name);
}

static void write_wait(struct evo_output_buffer *output, const struct evo_future_sample *sample)
{
    evo_output_printf(output, "%s", get_wait_description(sample));
    if (sample->pool_id) {
        struct pool_search search = {.pool_id = sample->pool_id};
        evo_for_each_pool(copy_name_if_id_matches, &search);
        evo_output_printf(output, " in pool \"%s\"", search.name.text);
    }
    evo_output_printf(output, "\n");
}

static bool is_in_wait_group(const struct wait_group *group, const struct evo_future_sample *sample,
                             const char *label)
{
    return group->first_sample->pool_id == sample->pool_id && !strcmp(group->label, label) &&
           !strcmp(get_wait_description(group->first_sample), get_wait_description(sample));
}

/* Writes the waits of the chain at `root_index`, or of all unlisted chains if that is
 * EVO_NO_PARENT. */
static void write_wait_groups(struct evo_output_buffer *output, const struct chain_forest *forest,
                              size_t root_index)
{
    struct wait_group groups[MAX_WAIT_GROUPS];
    size_t group_count = 0, ungrouped_count = 0;
    for (size_t index = 0; index < forest->count; index++) {
        const struct tree_node *node = &forest->nodes[index];
        if (!has_own_wait(forest, index) ||
            (root_index == EVO_NO_PARENT ? forest->nodes[node->root_index].is_listed
                                         : node->root_index != root_index))
            continue;
        size_t group_index = 0;
        while (group_index < group_count &&
               !is_in_wait_group(&groups[group_index], &forest->samples[index], node->label))
            group_index++;
        if (group_index < group_count)
            groups[group_index].future_count++;
        else if (group_count < MAX_WAIT_GROUPS)
            groups[group_count++] = (struct wait_group){&forest->samples[index], node->label, 1};
        else
            ungrouped_count++;
    }
    for (size_t i = 0; i < group_count; i++) {
        evo_output_printf(output, "    %zu x \"%s\": ", groups[i].future_count,
                          evo_format_name(groups[i].label).text);
        write_wait(output, groups[i].first_sample);
    }
    if (ungrouped_count)
        evo_output_printf(output, "    %zu x other labels or waits\n", ungrouped_count);
}

static void write_chain(struct evo_output_buffer *output, const struct chain_forest *forest,
                        size_t root_index)
{
    const struct evo_future_sample *root = &forest->samples[root_index];
    evo_output_printf(
        output, "  chain \"%s\": pending for %s, waits for ", evo_format_name(root->label).text,
        evo_format_duration(evo_get_elapsed_ns(root->start_ns, evo_get_coarse_time_ns())).text);
    if (forest->nodes[root_index].has_children) {
        evo_output_printf(output, "its children\n");
        write_wait_groups(output, forest, root_index);
    } else {
        write_wait(output, root);
    }
}

static bool is_older_sample(const struct evo_future_sample *sample,
                            const struct evo_future_sample *other)
{
    return sample->start_ns != other->start_ns ? sample->start_ns < other->start_ns
                                               : sample->id < other->id;
}

static size_t find_oldest_unlisted_chain(const struct chain_forest *forest)
{
    size_t oldest_index = EVO_NO_PARENT;
    for (size_t index = 0; index < forest->count; index++)
        if (is_chain_root(forest, index) && !forest->nodes[index].is_listed &&
            (oldest_index == EVO_NO_PARENT ||
             is_older_sample(&forest->samples[index], &forest->samples[oldest_index])))
            oldest_index = index;
    return oldest_index;
}

static void write_forest(struct evo_output_buffer *output, const struct chain_forest *forest)
{
    size_t chain_count = 0;
    for (size_t index = 0; index < forest->count; index++) {
        if (forest->samples[index].id)
            resolve_root(forest, index);
        chain_count += is_chain_root(forest, index);
    }
    evo_output_printf(output, "  pending chains: %zu\n", chain_count);
    for (size_t i = 0; i < EVO_MIN(chain_count, (size_t)MAX_LISTED_CHAINS); i++) {
        size_t root_index = find_oldest_unlisted_chain(forest);
        forest->nodes[root_index].is_listed = true;
        write_chain(output, forest, root_index);
    }
    if (chain_count > MAX_LISTED_CHAINS) {
        evo_output_printf(output, "  %zu newer chains wait for\n", chain_count - MAX_LISTED_CHAINS);
        write_wait_groups(output, forest, EVO_NO_PARENT);
    }
}

void evo_write_pending_chains(struct evo_output_buffer *output, evo_bridge *bridge)
{
    struct evo_future_snapshot snapshot;
    int status = evo_bridge_sample_futures(bridge, &snapshot);
    if (!status && !snapshot.count)
        return;
    struct tree_node *nodes = status ? NULL : calloc(snapshot.count, sizeof *nodes);
    if (nodes)
        write_forest(output, &(struct chain_forest){snapshot.samples, nodes, snapshot.count});
    else
        output->status = -ENOMEM;
    free(nodes);
    free(snapshot.samples);
}
