#include "stress/workload.h"

#include <errno.h>

struct task_record *task_record_new(struct client *client, int index)
{
    struct task_record *task_record = &client->task_records[index];
    *task_record = (struct task_record){
        .client = client, .target = get_random_below(&client->rng_state, TARGET_COUNT)};
    if (client->workload->concentrates_load && !is_one_in(&client->rng_state, 16))
        task_record->target = FIRST_POOL;
    task_record->rng_state = harness_get_random(&client->rng_state);
    task_record->result = is_one_in(&client->rng_state, 16) ? -EIO : 0;
    return task_record;
}

int run_recorded_task(evo_task *task, void *arg)
{
    struct task_record *task_record = arg;
    struct client *client = task_record->client;
    struct environment *environment = &client->workload->environment;
    enum target target = task_record->target;
    int result = task_record->result;
    record_task_entry(environment, target, task,
                      client - client->workload->clients >= LOOP_CLIENT_COUNT);
    REQUIRE_EQ(task_record->completion_count, 0);
    REQUIRE_EQ(task_record->run_count++, 0);
    uint64_t rng_state = task_record->rng_state;
    if (is_one_in(&rng_state, 64))
        delay_randomly(&rng_state);
    record_task_exit(environment, target);
    if (task_record->is_fire_and_forget && result == 0)
        record_task_completion(0, task_record);
    return result;
}

void record_task_completion(int status, void *arg)
{
    struct task_record *task_record = arg;
    REQUIRE_EQ(task_record->completion_count++, 0);
    if (task_record->run_count)
        REQUIRE_EQ(status, task_record->result);
    else
        REQUIRE(status == EVO_ECANCELED || (task_record->client->workload->environment.may_reject &&
                                            is_rejection_status(status)));
    if (task_record->is_fire_and_forget)
        atomic_fetch_add_explicit(&task_record->client->fire_and_forget_done_count, 1,
                                  memory_order_release);
}

/* `status` is the return value of the call that submitted the task. */
void record_submit_status(struct task_record *task_record, int status)
{
    struct workload *workload = task_record->client->workload;
    task_record->accepted = status == 0;
    if (status)
        REQUIRE(workload->environment.may_reject &&
                (status == EVO_EFULL || status == EVO_ESHUTDOWN));
    else if (!LOAD_RELAXED(workload->has_accepted_task))
        atomic_store_explicit(&workload->has_accepted_task, true, memory_order_relaxed);
}

void verify_task_records(struct client *client, int record_count)
{
    for (int i = 0; i < record_count; i++) {
        const struct task_record *task_record = &client->task_records[i];
        REQUIRE_EQ(task_record->completion_count, task_record->accepted);
        REQUIRE(task_record->run_count <= task_record->completion_count);
        client->verified_task_count += task_record->accepted;
    }
}
