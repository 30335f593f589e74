#include "loads/loads.h"

#include <sched.h>
#include <semaphore.h>

typedef struct loop_thread {
    const trial *trial_config;
    void (*on_loop_start)(void *loop, void *owner);
    void *owner;
    void *loop;
    sem_t started;
} loop_thread;

/* Threads created later inherit the affinity. */
static void confine_to_one_cpu(void)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    require_success(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "sched_setaffinity");
}

void open_trial_pool(const trial *trial_config)
{
    if (trial_config->one_cpu)
        confine_to_one_cpu();
    job_set_duration(trial_config->row->compute_us, trial_config->row->sleep_us);
    trial_config->peer->open_pool(&trial_config->pool);
}

static void *run_loop_thread(void *arg)
{
    loop_thread *self = arg;
    const peer *implementation = self->trial_config->peer;
    self->loop = implementation->open_loop(self->trial_config->row->operation == OP_POST);
    if (self->on_loop_start)
        self->on_loop_start(self->loop, self->owner);
    sem_post(&self->started);
    implementation->run_loop(self->loop);
    return NULL;
}

void *start_loop_thread(const trial *trial_config, void (*on_loop_start)(void *loop, void *owner),
                        void *owner)
{
    loop_thread *self = allocate_aligned(sizeof *self);
    *self =
        (loop_thread){.trial_config = trial_config, .on_loop_start = on_loop_start, .owner = owner};
    sem_init(&self->started, 0, 0);
    start_thread(run_loop_thread, self);
    require_success(sem_wait(&self->started) == 0, "sem_wait");
    return self->loop;
}

job *create_job(const trial *trial_config, void *loop, void *owner)
{
    job *work_item = allocate_aligned(sizeof *work_item + trial_config->peer->request_size);
    work_item->loop = loop;
    work_item->owner = owner;
    return work_item;
}
