/* A lock-free multi-producer, single-consumer queue that passes messages from any thread to one
 * loop, with a minimum of system calls.
 *
 * `stack_top` points to a stack of messages, and has two flags in its low bits. Before the loop
 * sleeps, it arms the queue, which succeeds only if the stack is empty. The first sender of an
 * urgent message disarms the queue and signals `wake`. While the queue is armed, the first sender
 * of a message with a coalescing delay signals `delayed_wake`, so that one wake-up also delivers
 * the messages that follow. */
#ifndef EVO_BRIDGE_COMPLETION_QUEUE_H
#define EVO_BRIDGE_COMPLETION_QUEUE_H

#include "os/compiler.h"
#include "os/wakefd.h"
#include "pool/item.h"

#include <evoffload/bridge.h>
#include <stdatomic.h>

/* A message is embedded in the object that it refers to, so sending allocates nothing. */
struct evo_message {
    _Alignas(4) _Alignas(void *) const struct evo_message_kind *kind;
    struct evo_message *next;
};

struct evo_message_kind {
    /* Called on the loop thread, during a dispatch or the teardown. */
    void (*on_receive)(evo_bridge *bridge, struct evo_message *message);
    /* Optional: frees a message that was sent after its bridge was freed. */
    void (*discard)(struct evo_message *message);
};

struct evo_completion_queue {
    EVO_CACHE_ALIGNED atomic_uintptr_t stack_top;
    atomic_size_t sent_count, sent_signal_count;

    EVO_CACHE_ALIGNED struct evo_wakefd wake, delayed_wake;
    /* Only the loop thread writes the fields below. */
    struct evo_message *head, *tail; /* The messages collected from the stack, oldest first. */
    atomic_size_t appended_count, popped_count; /* Any thread may read these counters. */
    bool is_armed;
    size_t expected_signal_count;
};

int evo_completion_queue_open(struct evo_completion_queue *queue);
/* Replaces the descriptors in a forked child, so that it shares none with its parent. */
int evo_completion_queue_reopen(const struct evo_completion_queue *queue);

/* Any thread may call the next two functions. The wake-up of the loop may be delayed by
 * `delay_us`, so that later messages share it. */
void evo_completion_queue_send(struct evo_completion_queue *queue, struct evo_message *message,
                               unsigned delay_us);
size_t evo_completion_queue_get_length(const struct evo_completion_queue *queue);

/* Only the loop thread may call the functions below. */

bool evo_completion_queue_has_messages(const struct evo_completion_queue *queue);
/* Moves the messages on the stack to the list at `head`, and returns their number. Disarms the
 * queue if there were any. */
size_t evo_completion_queue_collect(struct evo_completion_queue *queue);
/* Queues `message` after every message that was sent earlier, without a signal. */
void evo_completion_queue_append(struct evo_completion_queue *queue, struct evo_message *message);
/* Removes and returns the oldest collected message. `queue->head` must not be NULL. */
struct evo_message *evo_completion_queue_pop(struct evo_completion_queue *queue);

/* Makes the next sender signal the loop. Returns false if the stack is not empty. */
bool evo_completion_queue_arm(struct evo_completion_queue *queue);
void evo_completion_queue_disarm(struct evo_completion_queue *queue);

/* Blocks until a message may be available; spurious returns are possible. */
void evo_completion_queue_wait(struct evo_completion_queue *queue);

/* Closes the descriptors. `queue` must be disarmed. A message that is sent afterwards stays in
 * `queue` and causes no signal. */
void evo_completion_queue_close(struct evo_completion_queue *queue);
/* Closes the descriptors in a forked child, which has no senders to wait for. */
void evo_completion_queue_close_inherited(const struct evo_completion_queue *queue);

#endif
