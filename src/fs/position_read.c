/* Reading segments at the file position, and restoring undelivered ones. See position.h. */
#include "fs/position.h"
#include "fs/transfer.h"

#include <stdlib.h>
#include <unistd.h>

/* Other users of the descriptor can observe its position, so the seek is not postponed until the
 * next operation. */
static void run_seek_back(void *arg)
{
    evo_file *file = arg;
    evo_position_seek_back_if_idle(file);
    evo_file_weak_unref(file);
}

static void insert_unread_segments(struct evo_position *position, struct evo_link *segments)
{
    pthread_mutex_lock(&position->lock);
    EVO_LIST_FOR_EACH (link, segments) {
        struct evo_link *successor = position->unread.next;
        while (successor != &position->unread &&
               evo_get_segment(successor)->offset <= evo_get_segment(link)->offset)
            successor = successor->next;
        evo_list_remove(link);
        evo_list_append(successor, link);
    }
    pthread_mutex_unlock(&position->lock);
}

void evo_position_restore_segments(evo_file *file, struct evo_link *segments)
{
    insert_unread_segments(&file->position, segments);
    if (evo_file_is_pollable(file))
        return;
    evo_file_weak_ref(file);
    evo_dispose(run_seek_back, file);
}

/* Moves the first `length` bytes of `segment` to a new segment. Returns NULL if out of memory. */
static struct evo_segment *split_segment(struct evo_segment *segment, size_t length)
{
    struct evo_segment *prefix = malloc(sizeof *prefix);
    evo_bytes *bytes = prefix ? evo_bytes_new(length, false) : NULL;
    if (!bytes) {
        free(prefix);
        return NULL;
    }
    memcpy(bytes->data, segment->bytes->data, length);
    bytes->length = length;
    *prefix = (struct evo_segment){EVO_LIST_INIT(prefix->link), segment->offset, bytes};
    segment->offset += (int64_t)length;
    segment->bytes->data += length;
    segment->bytes->length -= length;
    return prefix;
}

/* A segment of a pollable file is the result of one system call and may be a record, so a read
 * takes only one. */
static bool needs_more_bytes(const struct evo_fs_request *request, size_t byte_count)
{
    return byte_count < request->length &&
           (evo_list_is_empty(&request->consumed) || !evo_file_is_pollable(request->file));
}

static int take_unread_segments(struct evo_fs_request *request, size_t *byte_count)
{
    struct evo_position *position = &request->file->position;
    int status = 0;
    pthread_mutex_lock(&position->lock);
    while (needs_more_bytes(request, *byte_count) && !evo_list_is_empty(&position->unread)) {
        struct evo_segment *segment = evo_get_segment(position->unread.next);
        bool is_too_long = segment->bytes->length > request->length - *byte_count;
        if (is_too_long && evo_file_has_records(request->file)) {
            status = -EMSGSIZE;
            break;
        }
        if (is_too_long && !(segment = split_segment(segment, request->length - *byte_count))) {
            status = -ENOMEM;
            break;
        }
        evo_list_remove(&segment->link);
        evo_list_append(&request->consumed, &segment->link);
        *byte_count += segment->bytes->length;
    }
    pthread_mutex_unlock(&position->lock);
    return status;
}

static int read_new_segment(struct evo_fs_request *request, size_t *byte_count)
{
    evo_file *file = request->file;
    struct evo_segment *segment = malloc(sizeof *segment);
    if (!segment)
        return -ENOMEM;
    bool is_pollable = evo_file_is_pollable(file);
    *segment = (struct evo_segment){.offset = is_pollable ? file->position.next_pollable_offset
                                                          : lseek(file->fd, 0, SEEK_CUR)};
    evo_list_append(&request->consumed, &segment->link);
    int status =
        evo_read_bytes(request, EVO_FS_POSITION, request->length - *byte_count, &segment->bytes);
    size_t length = segment->bytes ? segment->bytes->length : 0;
    /* An empty datagram, or a terminal's EOF, is reported only once. It is therefore stored as a
     * segment too, and needs a distinct offset. */
    file->position.next_pollable_offset += (int64_t)length + 1;
    *byte_count += length;
    if (length == 0 && (status != 0 || !is_pollable))
        evo_segment_free(segment);
    return status == -EAGAIN && *byte_count > 0 ? 0 : status;
}

/* The value is a copy of the segments, because a stage that takes a value frees it without
 * notifying the request. */
static int copy_segments_to_value(struct evo_fs_request *request, size_t byte_count)
{
    evo_bytes *bytes = evo_bytes_new(byte_count, request->file->is_direct);
    if (!bytes)
        return -ENOMEM;
    char *end = bytes->data;
    EVO_LIST_FOR_EACH (link, &request->consumed)
        evo_append_bytes(&end, evo_get_segment(link)->bytes->data,
                         evo_get_segment(link)->bytes->length);
    evo_fs_set_value(request, evo_bytes_trim(bytes, byte_count), evo_bytes_free);
    return 0;
}

int evo_position_read(struct evo_fs_request *request)
{
    evo_file *file = request->file;
    size_t byte_count = 0;
    evo_position_acquire(file);
    int status = take_unread_segments(request, &byte_count);
    if (status == 0 && needs_more_bytes(request, byte_count))
        status = read_new_segment(request, &byte_count);
    if (status == 0)
        status = evo_fs_is_cancelled(request) ? EVO_ECANCELED
                                              : copy_segments_to_value(request, byte_count);
    if (status != 0)
        insert_unread_segments(&file->position, &request->consumed);
    evo_position_release(file);
    return status;
}
