#include "fs/queue.h"

void evo_fs_queue_init(struct evo_fs_queue *queue)
{
    *queue = (struct evo_fs_queue){0};
    for (int state = 0; state < EVO_FS_ENTRY_STATE_COUNT; state++)
        evo_list_init(&queue->entries[state]);
}

static void move_entry(struct evo_fs_entry *entry, enum evo_fs_entry_state state)
{
    evo_list_remove(&entry->link);
    evo_list_append(&entry->queue->entries[state], &entry->link);
    entry->state = state;
}

void evo_fs_queue_append(struct evo_fs_queue *queue, struct evo_fs_entry *entry)
{
    evo_list_append(&queue->entries[EVO_FS_ENTRY_WAITING], &entry->link);
    entry->queue = queue;
    entry->state = EVO_FS_ENTRY_WAITING;
    queue->blocked_count++;
    queue->stuck_count += entry->is_stuck;
}

void evo_fs_queue_remove(struct evo_fs_entry *entry)
{
    if (entry->state == EVO_FS_ENTRY_GRANTED)
        entry->queue->granted_counts[entry->mode]--;
    else
        entry->queue->blocked_count--;
    entry->queue->stuck_count -= entry->is_stuck;
    evo_list_remove(&entry->link);
    entry->queue = NULL;
}

void evo_fs_queue_grant(struct evo_fs_entry *entry)
{
    move_entry(entry, EVO_FS_ENTRY_GRANTED);
    entry->queue->blocked_count--;
    entry->queue->granted_counts[entry->mode]++;
}

static struct evo_fs_entry *get_first_entry(struct evo_fs_queue *queue,
                                            enum evo_fs_entry_state state)
{
    struct evo_link *list = &queue->entries[state];
    return evo_list_is_empty(list) ? NULL : evo_fs_get_entry(list->next);
}

static bool must_follow_reads_or_flushes(const struct evo_fs_entry *entry)
{
    const size_t *granted_counts = entry->queue->granted_counts;
    return (entry->mode >= EVO_FS_WRITE && granted_counts[EVO_FS_SHARED]) ||
           (entry->mode == EVO_FS_EXCLUSIVE && granted_counts[EVO_FS_FLUSH]);
}

struct evo_fs_entry *evo_fs_queue_advance(struct evo_fs_queue *queue)
{
    struct evo_fs_entry *entry = get_first_entry(queue, EVO_FS_ENTRY_AWAITING_FLUSH);
    if (entry && !queue->granted_counts[EVO_FS_FLUSH]) {
        evo_fs_queue_grant(entry);
        return entry;
    }
    entry = get_first_entry(queue, EVO_FS_ENTRY_WAITING);
    if (!entry || queue->granted_counts[EVO_FS_WRITE] || queue->granted_counts[EVO_FS_EXCLUSIVE] ||
        must_follow_reads_or_flushes(entry))
        return NULL;
    if (entry->mode == EVO_FS_FLUSH)
        move_entry(entry, EVO_FS_ENTRY_AWAITING_FLUSH);
    else
        evo_fs_queue_grant(entry);
    return entry;
}

bool evo_fs_queue_can_merge(const struct evo_fs_entry *entry)
{
    if (entry->mode == EVO_FS_FLUSH)
        return entry->state == EVO_FS_ENTRY_AWAITING_FLUSH;
    return entry == get_first_entry(entry->queue, EVO_FS_ENTRY_WAITING) &&
           !must_follow_reads_or_flushes(entry);
}
