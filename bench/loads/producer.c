/* Each producer alternates between two batches of jobs. The last job of a batch posts `drained`,
 * which allows the producer to resubmit the batch. Flow control therefore costs one semaphore
 * operation per batch instead of one per job. */
#include "loads/loads.h"

#include <semaphore.h>

enum { BATCH_COUNT = 2 };

typedef struct job_batch {
    __attribute__((aligned(CACHE_LINE))) sem_t drained;
    job **jobs;
} job_batch;

typedef struct producer {
    const trial *trial_config;
    recorder *job_recorder;
    int batch_size;
    job_batch batches[BATCH_COUNT];
} producer;

/* Overwrites `start_time_ns` with the job's latency. */
static void consume_job(job *work_item)
{
    job_run(work_item);
    work_item->start_time_ns = get_latency_ns(work_item->start_time_ns);
    sem_t *drained = work_item->owner;
    atomic_store_explicit(&work_item->is_in_flight, false, memory_order_release);
    if (drained)
        sem_post(drained);
}

/* Returns false if a preempted worker is still running the job. */
static bool try_collect_job(producer *self, job *work_item)
{
    if (atomic_load_explicit(&work_item->is_in_flight, memory_order_acquire))
        return false;
    job_check(work_item, 1);
    if (work_item->submit_count > 0)
        recorder_finish(self->job_recorder, work_item->start_time_ns);
    return true;
}

static void submit_batch(producer *self, job_batch *batch)
{
    require_success(sem_wait(&batch->drained) == 0, "sem_wait");
    for (int i = 0; i < self->batch_size; i++) {
        job *work_item = batch->jobs[i];
        if (!try_collect_job(self, work_item))
            continue;
        atomic_store_explicit(&work_item->is_in_flight, true, memory_order_relaxed);
        work_item->start_time_ns = recorder_start(self->job_recorder);
        submit_job(self->trial_config, work_item);
    }
}

static void *run_producer(void *arg)
{
    producer *self = arg;
    for (int batch_index = 0; recorder_is_open(self->job_recorder);
         batch_index = (batch_index + 1) % BATCH_COUNT)
        submit_batch(self, &self->batches[batch_index]);
    for (job_batch *batch = self->batches; batch < self->batches + BATCH_COUNT; batch++)
        for (int i = 0; i < self->batch_size; i++)
            while (!try_collect_job(self, batch->jobs[i]))
                sleep_ns(NS_PER_MS);
    return NULL;
}

static void start_producer(const trial *trial_config, void *loop)
{
    producer *self = allocate_aligned(sizeof *self);
    self->trial_config = trial_config;
    self->job_recorder = recorder_new();
    self->batch_size =
        trial_config->row->in_flight_count / trial_config->row->submitter_count / BATCH_COUNT;
    for (job_batch *batch = self->batches; batch < self->batches + BATCH_COUNT; batch++) {
        sem_init(&batch->drained, 0, 1);
        batch->jobs = allocate_aligned((size_t)self->batch_size * sizeof(job *));
        for (int i = 0; i < self->batch_size; i++)
            batch->jobs[i] = create_job(trial_config, loop, NULL);
        batch->jobs[self->batch_size - 1]->owner = &batch->drained;
    }
    start_thread(run_producer, self);
}

void run_producer_load(const trial *trial_config, double metrics[METRIC_COUNT])
{
    hooks = (job_hooks){.work = consume_job, .done = consume_job};
    open_trial_pool(trial_config);
    void *loop = trial_config->row->operation == OP_POST
                     ? start_loop_thread(trial_config, NULL, NULL)
                     : NULL;
    for (int i = 0; i < trial_config->row->submitter_count; i++)
        start_producer(trial_config, loop);
    meter_measure(trial_config->seconds, metrics);
}
