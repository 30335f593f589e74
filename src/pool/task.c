#include "pool/task.h"

#include "pool/loop_thread.h"
#include "util/misuse.h"
#include "util/text.h"

#include <poll.h>

_Thread_local evo_task *evo_current_task;

void evo_task_open(evo_task *task, struct evo_executor *executor)
{
    /* Assign only the necessary fields: this runs for every loop stage, and evo_task_begin() sets
     * the others. */
    task->item = NULL;
    task->abandoned = task->has_pending_changes = task->needs_cleanup = task->has_output = false;
    task->output = (struct evo_value){0};
    task->worker_state = NULL;
    task->state_is_broken = false;
    atomic_init(&task->state_is_stale, false);
    task->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    task->executor = executor;
    task->worker = NULL;
    task->wake.read_end = -1;
    evo_parker_init(&task->parker);
    task->outer = evo_current_task;
    evo_current_task = task;
}

void evo_task_close(evo_task *task)
{
    evo_current_task = task->outer;
    if (task->wake.read_end >= 0)
        evo_wakefd_close(&task->wake);
    evo_parker_destroy(&task->parker);
    pthread_mutex_destroy(&task->lock);
}

evo_task *evo_task_find_on_current_thread(const struct evo_executor *executor)
{
    evo_task *task = evo_current_task;
    while (task && task->executor != executor)
        task = task->outer;
    return task;
}

static bool check_task_is_current(const evo_task *task, const char *call)
{
    if (!task) {
        evo_log_misuse(call, "task is NULL");
        return false;
    }
    for (const evo_task *candidate = evo_current_task; candidate; candidate = candidate->outer)
        if (candidate == task)
            return true;
    evo_log_misuse(call,
                   "task is %p, which is not running on this thread; a task is valid only inside "
                   "the function that received it",
                   (const void *)task);
    return false;
}

bool evo_task_signal(evo_task *task)
{
    unsigned previous_signals = atomic_fetch_or(&task->signals, EVO_TASK_CANCELLED);
    evo_parker_wake(&task->parker);
    pthread_mutex_lock(&task->lock);
    if (task->wake.read_end >= 0)
        evo_wakefd_signal(&task->wake);
    pthread_mutex_unlock(&task->lock);
    return previous_signals == EVO_TASK_HAS_INTERRUPT;
}

void evo_task_interrupt(evo_task *task)
{
    struct evo_context *outer_context = evo_context_swap(task->item->context);
    task->interrupt(task->interrupt_arg);
    evo_context_swap(outer_context);
    pthread_mutex_lock(&task->lock);
    task->interrupt_returned = true;
    evo_parker_wake(&task->parker);
    pthread_mutex_unlock(&task->lock);
}

void evo_task_remove_interrupt(evo_task *task)
{
    unsigned previous_signals = atomic_fetch_and(&task->signals, ~(unsigned)EVO_TASK_HAS_INTERRUPT);
    /* A loop stage is cancelled on its own thread, so waiting here could deadlock inside the
     * interrupt callback. */
    if (previous_signals != (EVO_TASK_HAS_INTERRUPT | EVO_TASK_CANCELLED) ||
        (!task->executor && evo_on_loop_thread()))
        return;
    pthread_mutex_lock(&task->lock);
    while (!task->interrupt_returned) {
        pthread_mutex_unlock(&task->lock);
        evo_parker_park(&task->parker, EVO_NO_DEADLINE);
        pthread_mutex_lock(&task->lock);
    }
    pthread_mutex_unlock(&task->lock);
}

int evo_task_on_cancel(evo_task *task, evo_interrupt_fn interrupt, void *arg)
{
    if (!check_task_is_current(task, __func__))
        return -EINVAL;
    evo_task_remove_interrupt(task);
    task->interrupt = interrupt;
    task->interrupt_arg = arg;
    task->interrupt_returned = false;
    task->needs_cleanup = true;
    unsigned expected_signals = 0;
    return atomic_compare_exchange_strong(&task->signals, &expected_signals,
                                          interrupt ? EVO_TASK_HAS_INTERRUPT : 0)
               ? 0
               : EVO_ECANCELED;
}

bool evo_task_cancelled(const evo_task *task)
{
    if (!task) {
        EVO_INVALID("task is NULL");
        return false;
    }
    return atomic_load(&task->signals) & EVO_TASK_CANCELLED;
}

static int check_wait_arguments(const evo_task *task, int64_t timeout_ms, const char *call)
{
    if (!check_task_is_current(task, call) || evo_check_timeout(timeout_ms, call))
        return -EINVAL;
    return evo_check_may_block(
        call, "waiting would block a loop thread; use evo_delay() or a pool stage");
}

int evo_task_sleep(evo_task *task, int64_t timeout_ms)
{
    int status = check_wait_arguments(task, timeout_ms, __func__);
    if (status)
        return status;
    uint64_t deadline_ns = evo_compute_deadline(timeout_ms);
    while (!evo_task_cancelled(task)) {
        if (evo_get_time_ns() >= deadline_ns)
            return 0;
        evo_parker_park(&task->parker, deadline_ns);
    }
    return EVO_ECANCELED;
}

int evo_task_wait_fd(evo_task *task, int fd, int events, int64_t timeout_ms)
{
    int status = check_wait_arguments(task, timeout_ms, __func__);
    if (status)
        return status;
    if (fd < 0)
        return evo_log_error_status(-EBADF, __func__, "fd is %d, but must not be negative", fd);
    /* Poll `fd` once before opening the wake descriptor, which could reuse the number of a closed
     * `fd`. */
    struct pollfd poll_fds[] = {{.fd = fd, .events = (short)events}, {.fd = -1, .events = POLLIN}};
    uint64_t deadline_ns = evo_compute_deadline(timeout_ms);
    for (int poll_timeout_ms = 0; !evo_task_cancelled(task);
         poll_timeout_ms = evo_get_poll_timeout_ms(deadline_ns)) {
        if (poll(poll_fds, 2, poll_timeout_ms) < 0 && errno != EINTR)
            return -errno;
        if (poll_fds[0].revents)
            return poll_fds[0].revents & POLLNVAL ? -EBADF : 0;
        /* The wake descriptor may still be signalled from an earlier task. */
        if (poll_fds[1].revents)
            evo_wakefd_clear(&task->wake);
        else if (evo_get_time_ns() >= deadline_ns)
            return EVO_ETIMEDOUT;
        if (task->wake.read_end < 0) {
            pthread_mutex_lock(&task->lock);
            status = evo_wakefd_open(&task->wake);
            pthread_mutex_unlock(&task->lock);
            if (status)
                return status;
        }
        poll_fds[1].fd = task->wake.read_end;
    }
    return EVO_ECANCELED;
}

void evo_task_set_label(evo_task *task, const char *label)
{
    if (!check_task_is_current(task, __func__))
        return;
    pthread_mutex_lock(&task->lock);
    evo_text_copy(task->label, sizeof task->label, label ? label : "");
    pthread_mutex_unlock(&task->lock);
}

void evo_task_copy_label(evo_task *task, char label[EVO_NAME_SIZE], const char *default_label)
{
    pthread_mutex_lock(&task->lock);
    evo_text_copy(label, EVO_NAME_SIZE, task->label[0] ? task->label : default_label);
    pthread_mutex_unlock(&task->lock);
}

void *evo_task_worker_state(const evo_task *task)
{
    return check_task_is_current(task, __func__) ? task->worker_state : NULL;
}

void evo_task_renew_state(evo_task *task)
{
    if (!check_task_is_current(task, __func__))
        return;
    /* A task that runs inline on a worker, under EVO_REJECT_CALLER_RUNS, shares that worker's
     * state. */
    for (evo_task *context = task; context; context = context->outer) {
        if (context->executor == task->executor) {
            context->state_is_broken = true;
            atomic_store(&context->state_is_stale, true);
        }
    }
}

int evo_task_error(const evo_task *task)
{
    return check_task_is_current(task, __func__) ? task->error : -EINVAL;
}

static void *get_input_value(const evo_task *task)
{
    const struct evo_value *value = task->item->value;
    return value ? value->pointer : NULL;
}

void *evo_task_value(const evo_task *task)
{
    return check_task_is_current(task, __func__) ? get_input_value(task) : NULL;
}

void *evo_task_take_value(evo_task *task)
{
    if (!check_task_is_current(task, __func__) || !get_input_value(task))
        return NULL;
    if (task->output.pointer == get_input_value(task))
        task->output = (struct evo_value){0};
    return evo_value_take(task->item->value).pointer;
}

void evo_task_set_value(evo_task *task, void *value, evo_destroy_fn destroy)
{
    if (!check_task_is_current(task, __func__)) {
        evo_value_destroy(&(struct evo_value){.pointer = value, .destroy = destroy});
        return;
    }
    struct evo_value previous_output = task->output;
    task->output = (struct evo_value){.pointer = value, .destroy = destroy};
    task->has_output = task->needs_cleanup = true;
    if (previous_output.pointer != value && previous_output.pointer != get_input_value(task))
        evo_value_destroy(&previous_output);
}

void evo_task_finish_slow_path(evo_task *task)
{
    if (atomic_load_explicit(&task->signals, memory_order_relaxed) & EVO_TASK_HAS_INTERRUPT)
        evo_task_remove_interrupt(task);
    struct evo_value *value = task->item->value;
    if (value && task->has_output) {
        if (value->pointer != task->output.pointer)
            evo_value_destroy(value);
        *value = evo_value_take(&task->output);
    }
    evo_value_destroy(&task->output);
    task->needs_cleanup = task->has_output = false;
}
