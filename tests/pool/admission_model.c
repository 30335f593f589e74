/* Random submits, completions and cancels, checked step by step against a model of admission. */
#include "pool/pool.h"
#include "support/fixture.h"

enum { STEP_COUNT = 120, POOL_COUNT = 40 };

struct entry {
    struct evo_item item;
    atomic_bool is_delivered;
    bool is_over_capacity;
    struct gate gate;
    struct spy spy;
};

struct entry_list {
    struct entry *entries[STEP_COUNT];
    int length;
};

struct model {
    evo_pool_config config;
    evo_pool *pool;
    struct entry_list running;
    struct entry_list queue;
    struct entry_list waiters;
    evo_pool_stats expected;
};

static void mark_delivered(struct evo_item *item)
{
    ((struct entry *)item)->is_delivered = true;
}

static int await_status(struct entry *entry)
{
    AWAIT(entry->is_delivered);
    return entry->item.status;
}

static void append_entry(struct entry_list *list, struct entry *entry)
{
    list->entries[list->length++] = entry;
}

static struct entry *remove_entry(struct entry_list *list, int index)
{
    struct entry *entry = list->entries[index];
    for (list->length--; index < list->length; index++)
        list->entries[index] = list->entries[index + 1];
    return entry;
}

static void start_queued_entries(struct model *model)
{
    while (model->queue.length > 0 && model->running.length < (int)model->expected.threads)
        append_entry(&model->running, remove_entry(&model->queue, 0));
}

static bool is_full(const struct model *model, bool for_waiter)
{
    int max_threads = model->config.max_threads;
    int queue_capacity = EVO_MAX(model->config.queue_capacity, 0);
    int in_flight_count = model->running.length + model->queue.length;
    if (!for_waiter && !queue_capacity)
        return in_flight_count >= max_threads;
    for (int i = 0; i < model->queue.length; i++)
        in_flight_count -= model->queue.entries[i]->is_over_capacity;
    return in_flight_count >= max_threads + queue_capacity;
}

/* Adds a thread to the model if the admission rules require one for a new task. */
static void grow_for_new_task(struct model *model)
{
    const evo_pool_config *config = &model->config;
    int thread_count = (int)model->expected.threads;
    bool grow_first = config->grow_first || config->core_threads == 0;
    bool queue_has_capacity = model->queue.length < config->queue_capacity;
    if (model->running.length < thread_count || thread_count == config->max_threads)
        return;
    if (thread_count < config->core_threads || grow_first || !queue_has_capacity)
        model->expected.threads++;
}

static void serve_waiters(struct model *model)
{
    while (model->waiters.length > 0 && !is_full(model, true))
        append_entry(&model->queue, remove_entry(&model->waiters, 0));
}

/* The last entry of the queue is the new task. */
static void discard_entry(struct model *model)
{
    int index = model->config.rejection == EVO_REJECT_DISCARD ? model->queue.length - 1 : 0;
    while (index < model->queue.length - 1 &&
           model->queue.entries[index]->item.admission != EVO_ADMIT_OR_REJECT)
        index++;
    CHECK_EQ(await_status(remove_entry(&model->queue, index)), EVO_EDISCARDED);
    model->expected.discarded++;
}

static void submit_entry(struct model *model, struct entry *entry)
{
    enum evo_admission admission = entry->item.admission;
    int status = evo_admit_item(&entry->item);
    bool was_full = is_full(model, false);
    if (was_full && admission == EVO_ADMIT_OR_REJECT &&
        model->config.rejection == EVO_REJECT_ABORT) {
        CHECK_EQ(status, EVO_EFULL);
        model->expected.rejected++;
        return;
    }
    REQUIRE(status == 0);
    model->expected.submitted++;
    grow_for_new_task(model);
    entry->is_over_capacity = was_full && admission == EVO_ADMIT_ALWAYS;
    append_entry(was_full && admission == EVO_ADMIT_OR_WAIT ? &model->waiters : &model->queue,
                 entry);
    if (was_full && admission == EVO_ADMIT_OR_REJECT)
        discard_entry(model);
}

static void complete_entry(struct model *model, int index)
{
    struct entry *entry = remove_entry(&model->running, index);
    gate_open(&entry->gate);
    CHECK_EQ(await_status(entry), entry->spy.result);
    if (entry->spy.result == 0)
        model->expected.succeeded++;
    else
        model->expected.failed++;
}

static void cancel_entry(struct model *model, struct entry_list *list, uint64_t *rng_state)
{
    struct entry *entry = remove_entry(list, get_random_below(rng_state, list->length));
    CHECK_EQ(evo_item_cancel(&entry->item), EVO_WAS_QUEUED);
    CHECK_EQ(await_status(entry), EVO_ECANCELED);
    model->expected.cancelled++;
}

static void update_peak(uint64_t *peak, int count)
{
    if (*peak < (uint64_t)count)
        *peak = (uint64_t)count;
}

static void check_against_model(struct model *model)
{
    evo_pool_stats *expected = &model->expected;
    serve_waiters(model);
    start_queued_entries(model);
    int queued_count = model->queue.length + model->waiters.length;
    update_peak(&expected->peak_active, model->running.length);
    update_peak(&expected->peak_queued, queued_count);
    for (int i = 0; i < model->running.length; i++)
        AWAIT(gate_get_arrival_count(&model->running.entries[i]->gate) == 1);
    for (int i = 0; i < model->queue.length; i++)
        CHECK_EQ(model->queue.entries[i]->spy.run_count, 0);

    evo_pool_stats actual = get_pool_stats(model->pool);
    CHECK_EQ(actual.active, model->running.length);
    CHECK_EQ(actual.queued, queued_count);
    CHECK_EQ(actual.waiting_tasks, model->waiters.length);
    CHECK_EQ(actual.threads, expected->threads);
    CHECK_EQ(actual.peak_threads, expected->threads);
    CHECK_EQ(actual.peak_active, expected->peak_active);
    CHECK_EQ(actual.peak_queued, expected->peak_queued);
    CHECK_EQ(actual.submitted, expected->submitted);
    CHECK_EQ(actual.succeeded, expected->succeeded);
    CHECK_EQ(actual.failed, expected->failed);
    CHECK_EQ(actual.cancelled, expected->cancelled);
    CHECK_EQ(actual.discarded, expected->discarded);
    CHECK_EQ(actual.rejected, expected->rejected);
}

static evo_pool_config create_random_config(uint64_t *rng_state)
{
    const evo_rejection policies[] = {EVO_REJECT_ABORT, EVO_REJECT_DISCARD,
                                      EVO_REJECT_DISCARD_OLDEST};
    evo_pool_config config = {.keepalive_ms = EVO_FOREVER};
    config.max_threads = 1 + get_random_below(rng_state, 5);
    config.core_threads = get_random_below(rng_state, config.max_threads + 1);
    config.grow_first = get_random_below(rng_state, 3) == 0;
    config.queue_capacity = get_random_below(rng_state, 6);
    config.rejection = policies[get_random_below(rng_state, config.queue_capacity ? 3 : 2)];
    if (config.queue_capacity == 0)
        config.queue_capacity = EVO_QUEUE_NONE;
    return config;
}

static void run_random_step(struct model *model, struct entry *entry, uint64_t *rng_state)
{
    static struct evo_sink sink = {.deliver = mark_delivered};
    static const uint8_t admissions[] = {EVO_ADMIT_OR_REJECT, EVO_ADMIT_OR_REJECT,
                                         EVO_ADMIT_OR_REJECT, EVO_ADMIT_OR_WAIT,
                                         EVO_ADMIT_OR_WAIT,   EVO_ADMIT_ALWAYS};
    *entry = (struct entry){.gate = GATE_CLOSED};
    entry->spy.gate = &entry->gate;
    entry->spy.result = get_random_below(rng_state, 4) ? 0 : -EIO;
    evo_item_init(&entry->item, model->pool, run_spy, &entry->spy, &sink);
    entry->item.admission = admissions[get_random_below(rng_state, COUNT_OF(admissions))];

    int operation = get_random_below(rng_state, 11);
    if (operation < 3 && model->running.length > 0)
        complete_entry(model, get_random_below(rng_state, model->running.length));
    else if (operation == 3 && model->queue.length > 0)
        cancel_entry(model, &model->queue, rng_state);
    else if (operation == 4 && model->waiters.length > 0)
        cancel_entry(model, &model->waiters, rng_state);
    else
        submit_entry(model, entry);
    check_against_model(model);
}

POOL_TEST(admission_and_statistics_match_the_model)
{
    static struct entry entries[STEP_COUNT];
    uint64_t rng_state = harness_get_seed();
    for (int iteration = 0; iteration < POOL_COUNT; iteration++) {
        struct model model = {.config = create_random_config(&rng_state)};
        model.pool = fixture_create_pool(model.config);
        for (int step = 0; step < STEP_COUNT; step++)
            run_random_step(&model, &entries[step], &rng_state);
        while (model.running.length > 0) {
            complete_entry(&model, 0);
            check_against_model(&model);
        }
        unblock_and_free_pool(model.pool);
    }
    CHECK_EQ(get_unobserved_failures().count, 0);
}
