#include "tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CKSUM_POLYNOMIAL UINT32_C(0x04c11db7)

static uint32_t crc_table[256];

void tree_init(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte << 24;
        for (int bit = 0; bit < 8; bit++)
            crc = (crc << 1) ^ (crc >> 31 ? CKSUM_POLYNOMIAL : 0);
        crc_table[byte] = crc;
    }
}

static uint32_t crc_update(uint32_t crc, unsigned char byte)
{
    return (crc << 8) ^ crc_table[(crc >> 24) ^ byte];
}

static int checksum_file(struct entry *entry)
{
    /* O_NONBLOCK prevents a hang if the file has been replaced by a FIFO. */
    int fd = open(entry->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return -errno;
    unsigned char block[64 * 1024];
    uint32_t crc = 0;
    ssize_t length;
    while ((length = read(fd, block, sizeof block)) > 0) {
        for (ssize_t i = 0; i < length; i++)
            crc = crc_update(crc, block[i]);
        entry->size += (uint64_t)length;
    }
    int status = length < 0 ? -errno : 0;
    close(fd);
    for (uint64_t remaining_size = entry->size; remaining_size > 0; remaining_size >>= 8)
        crc = crc_update(crc, (unsigned char)remaining_size);
    entry->crc = ~crc;
    return status;
}

static struct entry *entry_new(const char *directory, const char *name, bool is_directory)
{
    size_t length = strlen(directory);
    const char *separator = length > 0 && directory[length - 1] != '/' ? "/" : "";
    size_t size = length + strlen(separator) + strlen(name) + 1;
    struct entry *entry = calloc(1, sizeof *entry + size);
    if (entry) {
        entry->is_directory = is_directory;
        snprintf(entry->path, size, "%s%s%s", directory, separator, name);
    }
    return entry;
}

static int add_child(struct entry *parent, DIR *listing, const struct dirent *directory_entry)
{
    if (strcmp(directory_entry->d_name, ".") == 0 || strcmp(directory_entry->d_name, "..") == 0)
        return 0;
    struct stat info = {0};
#ifdef DTTOIF
    info.st_mode = DTTOIF(directory_entry->d_type);
#endif
    if (!info.st_mode &&
        fstatat(dirfd(listing), directory_entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return -errno;
    if (!S_ISDIR(info.st_mode) && !S_ISREG(info.st_mode))
        return 0;
    struct entry *child = entry_new(parent->path, directory_entry->d_name, S_ISDIR(info.st_mode));
    if (!child)
        return -ENOMEM;
    child->next = parent->children;
    parent->children = child;
    return 0;
}

static int list_directory(struct entry *entry)
{
    DIR *listing = opendir(entry->path);
    if (!listing)
        return -errno;
    int status = 0;
    const struct dirent *directory_entry;
    do {
        errno = 0;
        directory_entry = readdir(listing);
        int entry_status = directory_entry ? add_child(entry, listing, directory_entry) : -errno;
        if (status == 0)
            status = entry_status;
    } while (directory_entry);
    closedir(listing);
    return status;
}

struct entry *tree_create_root(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return NULL;
    if (!S_ISDIR(info.st_mode) && !S_ISREG(info.st_mode)) {
        errno = ENOTDIR;
        return NULL;
    }
    return entry_new("", path, S_ISDIR(info.st_mode));
}

int tree_process_entry(struct entry *entry)
{
    return entry->is_directory ? list_directory(entry) : checksum_file(entry);
}
