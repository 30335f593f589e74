/* A FIFO reader-writer lock, which orders the calls on one open file or one path. It never blocks a
 * thread: an entry waits in a list until it is granted. The caller provides the mutual exclusion.
 *
 * Invariant: an entry is granted only after every earlier entry that it must follow was removed.
 *
 *     This mode   follows earlier entries of these modes
 *     SHARED      WRITE, EXCLUSIVE
 *     FLUSH       WRITE, EXCLUSIVE, FLUSH
 *     WRITE       WRITE, EXCLUSIVE, SHARED
 *     EXCLUSIVE   all
 *
 * The exception is an entry that is merged with a granted one, and shares its system call. */
#ifndef EVO_FS_QUEUE_H
#define EVO_FS_QUEUE_H

#include "util/list.h"

#include <stddef.h>

enum evo_fs_mode { EVO_FS_SHARED, EVO_FS_FLUSH, EVO_FS_WRITE, EVO_FS_EXCLUSIVE, EVO_FS_MODE_COUNT };

enum evo_fs_entry_state {
    EVO_FS_ENTRY_WAITING,
    /* A flush that waits only for earlier flushes. It has a list of its own, so that it does not
     * delay the reads and writes behind it. */
    EVO_FS_ENTRY_AWAITING_FLUSH,
    EVO_FS_ENTRY_GRANTED,
    EVO_FS_ENTRY_STATE_COUNT
};

struct evo_fs_queue {
    struct evo_link entries[EVO_FS_ENTRY_STATE_COUNT]; /* One FIFO for each state. */
    size_t granted_counts[EVO_FS_MODE_COUNT];
    size_t blocked_count; /* The entries that are not granted. */
    size_t stuck_count;   /* The entries that have `is_stuck`. */
    /* The calls that evo_bridge_free() waits for. Only schedule.c uses it. */
    size_t closing_count;
};

struct evo_fs_entry {
    struct evo_link link;
    struct evo_fs_queue *queue; /* NULL if the entry is in no queue. */
    struct evo_fs_call *call;
    enum evo_fs_mode mode;
    enum evo_fs_entry_state state;
    bool is_stuck; /* The entry is granted to an abandoned task, so it may never be removed. */
};

static inline struct evo_fs_entry *evo_fs_get_entry(struct evo_link *link)
{
    return (struct evo_fs_entry *)link;
}

void evo_fs_queue_init(struct evo_fs_queue *queue);
void evo_fs_queue_append(struct evo_fs_queue *queue, struct evo_fs_entry *entry);
void evo_fs_queue_remove(struct evo_fs_entry *entry);

/* Moves one entry to its next state and returns it, or returns NULL if none can advance. After an
 * append or a removal, call it until it returns NULL. */
struct evo_fs_entry *evo_fs_queue_advance(struct evo_fs_queue *queue);

/* Returns true if `entry` waits only for the granted writes, or only for the granted flushes. */
bool evo_fs_queue_can_merge(const struct evo_fs_entry *entry);
void evo_fs_queue_grant(struct evo_fs_entry *entry);

#endif
