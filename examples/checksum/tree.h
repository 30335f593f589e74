/* The blocking operations of the example: list one directory, or checksum one file. */
#ifndef CHECKSUM_TREE_H
#define CHECKSUM_TREE_H

#include <stdbool.h>
#include <stdint.h>

struct entry {
    struct entry *next;     /* Link in the list that contains this entry. */
    void *owner;            /* For the caller's use. */
    bool is_directory;      /* Otherwise a regular file. */
    struct entry *children; /* Result for a directory: its entries. */
    uint32_t crc;           /* Result for a file: the CRC of POSIX cksum. */
    uint64_t size;          /* Result for a file: its size in bytes. */
    char path[];
};

/* Call once, before the first tree_process_entry(). */
void tree_init(void);

/* Allocates the entry for `path`, which may be a symbolic link. On error, returns NULL and sets
 * errno. */
struct entry *tree_create_root(const char *path);

/* Lists or checksums `entry`, and may block. Skips symbolic links and special files. Returns 0 or a
 * negative errno. */
int tree_process_entry(struct entry *entry);

#endif
