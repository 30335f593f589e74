#include "fs/position.h"

#include "fs/file.h"

#include <stdlib.h>
#include <unistd.h>

void evo_segment_free(struct evo_segment *segment)
{
    evo_list_remove(&segment->link);
    evo_bytes_free(segment->bytes);
    free(segment);
}

void evo_position_free_segments(struct evo_link *segments)
{
    EVO_LIST_FOR_EACH (link, segments)
        evo_segment_free(evo_get_segment(link));
}

void evo_position_init(struct evo_position *position)
{
    *position = (struct evo_position){.unread = EVO_LIST_INIT(position->unread)};
    pthread_mutex_init(&position->lock, NULL);
}

void evo_position_destroy(struct evo_position *position)
{
    evo_position_free_segments(&position->unread);
    pthread_mutex_destroy(&position->lock);
}

/* Seeks back over each unread segment that ends at the file position, and frees that segment. The
 * caller holds `position.lock`. */
static void seek_back(evo_file *file)
{
    struct evo_link *unread = &file->position.unread;
    for (struct evo_link *last = unread->prev; last != unread && !evo_file_is_pollable(file);) {
        struct evo_segment *segment = evo_get_segment(last);
        if (lseek(file->fd, 0, SEEK_CUR) != segment->offset + (int64_t)segment->bytes->length ||
            lseek(file->fd, segment->offset, SEEK_SET) != segment->offset)
            return;
        last = last->prev;
        evo_segment_free(segment);
    }
}

static void set_in_use(evo_file *file, bool in_use)
{
    pthread_mutex_lock(&file->position.lock);
    file->position.in_use = in_use;
    seek_back(file);
    pthread_mutex_unlock(&file->position.lock);
}

void evo_position_acquire(evo_file *file)
{
    set_in_use(file, true);
}

void evo_position_release(evo_file *file)
{
    set_in_use(file, false);
}

void evo_position_seek_back_if_idle(evo_file *file)
{
    pthread_mutex_lock(&file->position.lock);
    /* If evo_dispose() had no worker and this is a loop thread, the next operation seeks. */
    if (!file->position.in_use && !evo_on_loop_thread())
        seek_back(file);
    pthread_mutex_unlock(&file->position.lock);
}
