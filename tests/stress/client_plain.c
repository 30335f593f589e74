/* A client without an event loop: it calls evo_execute(), waits for jobs and posts to the
 * workload's loop. */
#include "stress/workload.h"

enum { MAX_JOBS = 32 };

static void execute_batch(struct client *client)
{
    int batch_size = 1 + get_random_below(&client->rng_state, MAX_BATCH_SIZE);
    int submitted_count = 0;
    int accepted_count = 0;
    client->fire_and_forget_done_count = 0;
    while (submitted_count < batch_size && !LOAD_RELAXED(client->workload->stopping)) {
        struct task_record *task_record = task_record_new(client, submitted_count++);
        task_record->is_fire_and_forget = true;
        int status = evo_execute(client->workload->environment.targets[task_record->target],
                                 run_recorded_task, task_record);
        record_submit_status(task_record, status);
        accepted_count += status == 0;
        if (status)
            delay_randomly(&client->rng_state);
    }
    wait_for_count(&client->fire_and_forget_done_count, accepted_count);
    verify_task_records(client, submitted_count);
}

static int wait_for_job(evo_job *job, uint64_t *rng_state)
{
    if (is_one_in(rng_state, 4)) {
        int status = evo_job_get_within(job, get_random_below(rng_state, 2));
        if (status != EVO_EPENDING)
            return status;
    }
    return evo_job_get(job);
}

static void verify_job_result(evo_job *job, struct task_record *task_record, uint64_t *rng_state)
{
    int cancel_result = is_one_in(rng_state, 4) ? evo_job_cancel(job) : 0;
    REQUIRE(cancel_result >= 0);
    REQUIRE(cancel_result != EVO_WAS_FINISHED || evo_job_is_done(job));
    int status = wait_for_job(job, rng_state);
    REQUIRE(evo_job_is_done(job) && evo_job_try_get(job) == status);
    if (cancel_result == EVO_WAS_QUEUED)
        REQUIRE(status == EVO_ECANCELED && !task_record->run_count);
    if (cancel_result == EVO_WAS_RUNNING)
        REQUIRE(task_record->run_count);
    record_task_completion(status, task_record);
}

static void run_jobs(struct client *client)
{
    evo_job *jobs[MAX_JOBS] = {0};
    int job_count = 1 + get_random_below(&client->rng_state, MAX_JOBS);
    for (int i = 0; i < job_count; i++) {
        struct task_record *task_record = task_record_new(client, i);
        jobs[i] = evo_job_new(run_recorded_task, task_record);
        REQUIRE(jobs[i]);
        record_submit_status(
            task_record,
            evo_job_submit(jobs[i], client->workload->environment.targets[task_record->target]));
    }
    for (int i = job_count - 1; i >= 0; i--) {
        if (client->task_records[i].accepted)
            verify_job_result(jobs[i], &client->task_records[i], &client->rng_state);
        evo_job_free(jobs[i]);
    }
    verify_task_records(client, job_count);
}

/* Every element of `post_slots` points to the sending client. The index of the element in `arg`
 * gives the post's sequence number, modulo the array length. */
static void on_post(int status, void *arg)
{
    struct client **slot = arg;
    struct client *client = *slot;
    REQUIRE(status == 0 && evo_bridge_check(client->workload->bridge) != EVO_ETHREAD);
    REQUIRE_EQ(slot - client->post_slots,
               client->received_post_count++ % COUNT_OF(client->post_slots));
}

static void post_batch(struct client *client)
{
    for (int remaining_count = get_random_below(&client->rng_state, 64); remaining_count > 0;
         remaining_count--) {
        struct client **slot =
            &client->post_slots[client->sent_post_count++ % COUNT_OF(client->post_slots)];
        REQUIRE_EQ(evo_post(client->workload->bridge, on_post, slot), 0);
        if (is_one_in(&client->rng_state, 8))
            delay_randomly(&client->rng_state);
    }
}

void run_plain_batch(struct client *client)
{
    static void (*const batch_functions[])(struct client * client) = {execute_batch, run_jobs,
                                                                      post_batch};
    PICK_RANDOM(&client->rng_state, batch_functions)(client);
}
