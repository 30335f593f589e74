/* Reading at the file position, without losing the bytes of a read whose result is not delivered.
 *
 * The bytes that a read consumes stay in `request->consumed`, as a list of segments, until the
 * chain passes the value to a stage. If it never does, the segments are restored to the file: a
 * seekable file seeks back over them, and any other file returns them from its next read. */
#ifndef EVO_FS_POSITION_H
#define EVO_FS_POSITION_H

#include "fs/request.h"

#include <pthread.h>

struct evo_segment {
    struct evo_link link;
    int64_t offset;
    evo_bytes *bytes; /* `bytes->data` advances when split_segment() removes a prefix. */
};

static inline struct evo_segment *evo_get_segment(struct evo_link *link)
{
    return (struct evo_segment *)link;
}

/* Unlinks `segment` from its list, and frees it and its bytes. */
void evo_segment_free(struct evo_segment *segment);

struct evo_position {
    pthread_mutex_t lock;   /* Guards the other fields. */
    struct evo_link unread; /* Restored segments, sorted by offset. */
    /* The next segment's offset in a pollable file, which has no position. */
    int64_t next_pollable_offset;
    bool in_use;
};

void evo_position_init(struct evo_position *position);
void evo_position_destroy(struct evo_position *position);

/* A worker calls these before and after I/O at the file position. The file's queue serializes such
 * operations. Closing the file acquires the position and never releases it. */
void evo_position_acquire(evo_file *file);
void evo_position_release(evo_file *file);

/* Seeks back over the restored segments, unless an operation has acquired the position. */
void evo_position_seek_back_if_idle(evo_file *file);

/* The `work` function of a read at EVO_FS_POSITION. */
int evo_position_read(struct evo_fs_request *request);

/* Both empty the list `segments`, and may be called on any thread. */
void evo_position_restore_segments(evo_file *file, struct evo_link *segments);
void evo_position_free_segments(struct evo_link *segments);

#endif
