/* Counts the bytes that a file stream has added to an evbuffer by reference, until libevent frees
 * them. A chunk may outlive its stream, and any thread may free it. */
#ifndef EVO_FS_OUTSTANDING_H
#define EVO_FS_OUTSTANDING_H

#include <evoffload/fs.h>

struct evo_outstanding;

struct evo_outstanding *evo_outstanding_new(void);
/* A NULL `outstanding` is ignored. */
void evo_outstanding_unref(struct evo_outstanding *outstanding);

/* Takes ownership of `bytes`, and appends them to `buffer` without copying. They are counted unless
 * `outstanding` is NULL. Returns 0 or -ENOMEM. */
int evo_outstanding_add_chunk(struct evo_outstanding *outstanding, struct evbuffer *buffer,
                              evo_bytes *bytes);

bool evo_outstanding_exceeds_limit(struct evo_outstanding *outstanding);
/* Returns a future that resolves with EVO_STREAM_MORE once the count is within the limit. */
evo_future *evo_outstanding_wait(evo_bridge *bridge, struct evo_outstanding *outstanding);

#endif
