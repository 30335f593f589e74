#include "support/gate.h"

void gate_pass(struct gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    gate->arrival_count++;
    pthread_cond_broadcast(&gate->changed);
    while (!gate->open)
        pthread_cond_wait(&gate->changed, &gate->lock);
    pthread_mutex_unlock(&gate->lock);
}

int run_gated_task(evo_task *task, void *gate)
{
    (void)task;
    gate_pass(gate);
    return 0;
}

void gate_await_arrivals(struct gate *gate, int arrival_count)
{
    pthread_mutex_lock(&gate->lock);
    while (gate->arrival_count < arrival_count)
        pthread_cond_wait(&gate->changed, &gate->lock);
    pthread_mutex_unlock(&gate->lock);
}

void gate_open(struct gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    gate->open = true;
    pthread_cond_broadcast(&gate->changed);
    pthread_mutex_unlock(&gate->lock);
}

int gate_get_arrival_count(struct gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    int arrival_count = gate->arrival_count;
    pthread_mutex_unlock(&gate->lock);
    return arrival_count;
}

void gate_close(struct gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    gate->open = false;
    gate->arrival_count = 0;
    pthread_mutex_unlock(&gate->lock);
}
