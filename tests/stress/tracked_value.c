/* Values that count their destructor calls. */
#include "stress/round.h"

static void destroy_value(void *value)
{
    struct tracked_value *tracked_value = value;
    REQUIRE(tracked_value->digest);
    tracked_value->digest = 0;
    tracked_value->outlived_graph = LOAD_RELAXED(tracked_value->graph->atomic_completion_count);
    REQUIRE_EQ(atomic_fetch_add_explicit(&tracked_value->destroy_count, 1, memory_order_release),
               0);
}

static void destroy_off_loop(void *value)
{
    struct tracked_value *tracked_value = value;
    REQUIRE(tracked_value->graph->round->options.injects_faults || !evo_on_loop_thread());
    uint64_t rng_state = tracked_value->digest;
    delay_randomly(&rng_state);
    destroy_value(tracked_value);
}

static void dispose_of_value(void *tracked_value)
{
    evo_dispose(destroy_off_loop, tracked_value);
}

/* Returns NULL if `digest` is 0, which means that the step sets no value. */
struct tracked_value *tracked_value_init(struct step_run *run, uint64_t digest)
{
    if (!digest)
        return NULL;
    struct tracked_value *tracked_value = &run->tracked_value;
    tracked_value->graph = run->chain->graph;
    tracked_value->digest = digest;
    tracked_value->destroy =
        run->step->value_action == SET_DISPOSED ? dispose_of_value : destroy_value;
    ADD_RELAXED(tracked_value->create_count, 1);
    return tracked_value;
}

uint64_t tracked_value_get_digest(const struct tracked_value *tracked_value)
{
    if (!tracked_value)
        return 0;
    REQUIRE(tracked_value->digest);
    return tracked_value->digest;
}

void tracked_value_verify(struct tracked_value *tracked_value)
{
    if (!LOAD_RELAXED(tracked_value->create_count))
        return;
    if (tracked_value->has_no_owner)
        wait_for_count(&tracked_value->destroy_count, 1);
    REQUIRE_EQ(LOAD_RELAXED(tracked_value->destroy_count), 1);
    REQUIRE(tracked_value->has_no_owner || !tracked_value->outlived_graph);
    tracked_value->graph->round->round_totals->value_count++;
}
