/* The queue of tasks that wait for a thread: one FIFO for each priority level, with weighted fair
 * scheduling. The next task comes from the level with the least charged time, and a lower priority
 * is charged more for each nanosecond. */
#ifndef EVO_POOL_QUEUE_H
#define EVO_POOL_QUEUE_H

#include "pool/item.h"

struct evo_fifo {
    struct evo_item *head, *tail;
};

static inline void evo_fifo_push(struct evo_fifo *fifo, struct evo_item *item)
{
    item->next = NULL;
    item->prev = fifo->tail;
    *(fifo->tail ? &fifo->tail->next : &fifo->head) = item;
    fifo->tail = item;
}

static inline void evo_fifo_move_all(struct evo_fifo *fifo, struct evo_fifo *source)
{
    if (!source->head)
        return;
    if (fifo->tail)
        source->head->prev = fifo->tail;
    *(fifo->tail ? &fifo->tail->next : &fifo->head) = source->head;
    fifo->tail = source->tail;
    *source = (struct evo_fifo){0};
}

/* Removing the head leaves the next item's `prev` stale, to avoid a write to that item's cache
 * line. */
static inline void evo_fifo_remove(struct evo_fifo *fifo, struct evo_item *item)
{
    struct evo_item *prev = item == fifo->head ? NULL : item->prev;
    *(prev ? &prev->next : &fifo->head) = item->next;
    if (!item->next)
        fifo->tail = prev;
    else if (prev)
        item->next->prev = prev;
}

enum evo_level { EVO_LEVEL_HIGH, EVO_LEVEL_NORMAL, EVO_LEVEL_LOW, EVO_LEVEL_COUNT };

struct evo_queue {
    size_t count;
    struct evo_fifo levels[EVO_LEVEL_COUNT];
    /* While `has_priorities` is false, tasks are not timed and the arrays below stay 0. */
    bool has_priorities;
    /* Run time in ns, multiplied by the level's cost factor. May wrap around. */
    uint64_t charged_ns[EVO_LEVEL_COUNT];
    uint64_t last_run_ns[EVO_LEVEL_COUNT]; /* Used as the estimate for the level's next task. */
};

/* Returns the level from which to take the next task. `queue` must not be empty. */
enum evo_level evo_queue_choose_level(struct evo_queue *queue);

/* Charges `level` an estimated run time when a task starts; otherwise one level could take every
 * thread before its first task completed. Returns the estimate, for evo_queue_adjust_charge(). */
uint64_t evo_queue_charge(struct evo_queue *queue, enum evo_level level);
void evo_queue_adjust_charge(struct evo_queue *queue, enum evo_level level, uint64_t estimate_ns,
                             uint64_t run_ns);

#endif
