#include "bridge/completion_queue.h"

#include <poll.h>
#include <time.h>

enum { CLOSE_POLL_INTERVAL_NS = 20000 };
/* The flags in `stack_top`. A sender that changes a flag must send the matching signal. */
enum { FLAG_ARMED = 1, FLAG_DELAYED = 2, FLAG_MASK = FLAG_ARMED | FLAG_DELAYED };
_Static_assert(_Alignof(struct evo_message) > FLAG_MASK,
               "the alignment of struct evo_message must leave the bits of FLAG_MASK zero");

/* Only the loop thread writes `counter`, so it needs no atomic read-modify-write. */
static void increment_counter(atomic_size_t *counter)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
                          memory_order_release);
}

static struct evo_message *get_top_message(uintptr_t stack_top)
{
    return (struct evo_message *)(stack_top & ~(uintptr_t)FLAG_MASK);
}

int evo_completion_queue_open(struct evo_completion_queue *queue)
{
    int status = evo_wakefd_open(&queue->wake);
    if (!status)
        /* If this fails, every message signals `wake` immediately. */
        evo_wakefd_open_delayed(&queue->delayed_wake);
    return status;
}

int evo_completion_queue_reopen(const struct evo_completion_queue *queue)
{
    int status = evo_wakefd_reopen(&queue->wake, evo_wakefd_open);
    if (status || queue->delayed_wake.read_end < 0)
        return status;
    return evo_wakefd_reopen(&queue->delayed_wake, evo_wakefd_open_delayed);
}

static uintptr_t get_flags_after_push(uintptr_t flags, bool allows_delay)
{
    if (!(flags & FLAG_ARMED))
        return flags;
    return allows_delay ? flags | FLAG_DELAYED : flags & ~(uintptr_t)FLAG_ARMED;
}

void evo_completion_queue_send(struct evo_completion_queue *queue, struct evo_message *message,
                               unsigned delay_us)
{
    atomic_fetch_add_explicit(&queue->sent_count, 1, memory_order_relaxed);
    uintptr_t stack_top = atomic_load_explicit(&queue->stack_top, memory_order_relaxed);
    uintptr_t flags;
    /* The release pairs with the exchange in collect_stack(). The acquire orders this thread's use
     * of the descriptors after the loop armed the queue. */
    do {
        message->next = get_top_message(stack_top);
        flags = get_flags_after_push(stack_top & FLAG_MASK, delay_us > 0);
    } while (!atomic_compare_exchange_weak_explicit(&queue->stack_top, &stack_top,
                                                    (uintptr_t)message | flags,
                                                    memory_order_acq_rel, memory_order_relaxed));
    if (flags == (stack_top & FLAG_MASK))
        return;
    if (!delay_us || !evo_wakefd_signal_delayed(&queue->delayed_wake, delay_us))
        evo_wakefd_signal(&queue->wake);
    /* This is the sender's last access to `queue`. The release pairs with the load in
     * evo_completion_queue_close(). */
    atomic_fetch_add_explicit(&queue->sent_signal_count, 1, memory_order_release);
}

size_t evo_completion_queue_get_length(const struct evo_completion_queue *queue)
{
    /* Load `popped_count` first, so that it includes no message that the other two counters
     * lack. */
    size_t popped_count = atomic_load(&queue->popped_count);
    return atomic_load(&queue->sent_count) + atomic_load(&queue->appended_count) - popped_count;
}

static void append_to_list(struct evo_completion_queue *queue, struct evo_message *first,
                           struct evo_message *last)
{
    *(queue->head ? &queue->tail->next : &queue->head) = first;
    queue->tail = last;
}

static size_t collect_stack(struct evo_completion_queue *queue)
{
    uintptr_t stack_top = atomic_exchange_explicit(&queue->stack_top, 0, memory_order_acquire);
    queue->expected_signal_count += queue->is_armed && !(stack_top & FLAG_ARMED);
    queue->expected_signal_count += (stack_top & FLAG_DELAYED) != 0;
    queue->is_armed = false;
    size_t message_count = 0;
    struct evo_message *oldest = NULL;
    for (struct evo_message *message = get_top_message(stack_top), *next; message;
         message = next, message_count++) {
        next = message->next;
        message->next = oldest;
        oldest = message;
    }
    if (oldest)
        append_to_list(queue, oldest, get_top_message(stack_top));
    return message_count;
}

bool evo_completion_queue_has_messages(const struct evo_completion_queue *queue)
{
    return get_top_message(atomic_load_explicit(&queue->stack_top, memory_order_relaxed)) != NULL;
}

size_t evo_completion_queue_collect(struct evo_completion_queue *queue)
{
    return evo_completion_queue_has_messages(queue) ? collect_stack(queue) : 0;
}

void evo_completion_queue_append(struct evo_completion_queue *queue, struct evo_message *message)
{
    evo_completion_queue_collect(queue);
    increment_counter(&queue->appended_count);
    message->next = NULL;
    append_to_list(queue, message, message);
}

struct evo_message *evo_completion_queue_pop(struct evo_completion_queue *queue)
{
    struct evo_message *message = queue->head;
    queue->head = message->next;
    increment_counter(&queue->popped_count);
    return message;
}

bool evo_completion_queue_arm(struct evo_completion_queue *queue)
{
    uintptr_t expected_top = 0;
    queue->is_armed = atomic_compare_exchange_strong(&queue->stack_top, &expected_top, FLAG_ARMED);
    return queue->is_armed;
}

void evo_completion_queue_disarm(struct evo_completion_queue *queue)
{
    if (queue->is_armed)
        collect_stack(queue);
}

void evo_completion_queue_wait(struct evo_completion_queue *queue)
{
    struct pollfd poll_fds[] = {{.fd = queue->wake.read_end, .events = POLLIN},
                                {.fd = queue->delayed_wake.read_end, .events = POLLIN}};
    evo_wakefd_clear(&queue->wake);
    evo_wakefd_clear(&queue->delayed_wake);
    if (evo_completion_queue_arm(queue))
        poll(poll_fds, 2, -1);
    collect_stack(queue);
}

void evo_completion_queue_close(struct evo_completion_queue *queue)
{
    /* A sender may not have signalled yet, although its message was already delivered. */
    while (atomic_load_explicit(&queue->sent_signal_count, memory_order_acquire) !=
           queue->expected_signal_count)
        nanosleep(&(struct timespec){.tv_nsec = CLOSE_POLL_INTERVAL_NS}, NULL);
    evo_completion_queue_close_inherited(queue);
}

void evo_completion_queue_close_inherited(const struct evo_completion_queue *queue)
{
    evo_wakefd_close(&queue->wake);
    evo_wakefd_close(&queue->delayed_wake);
}
