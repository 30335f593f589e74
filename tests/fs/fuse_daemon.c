#include "fs/fuse_daemon.h"

#if __has_include(<linux/fuse.h>)
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { FILE_NODE = 2, ENTRY_TIMEOUT_SECONDS = 3600, PROTOCOL_MINOR = 26 };

static int device_fd;

static void send_reply(const struct fuse_in_header *request, int error, const void *body,
                       size_t size)
{
    struct fuse_out_header header = {(uint32_t)(sizeof header + size), -error, request->unique};
    struct iovec iovecs[] = {{&header, sizeof header}, {(void *)body, size}};
    if (writev(device_fd, iovecs, 2) < 0 && errno != ENOENT)
        _exit(1);
}

static struct fuse_attr get_attributes(uint64_t node)
{
    return (struct fuse_attr){.ino = node,
                              .size = strlen(FUSE_TEXT),
                              .blocks = 1,
                              .nlink = 1,
                              .mode = node == FILE_NODE ? S_IFREG | 0644 : S_IFDIR | 0755};
}

static void handle_request(const struct fuse_in_header *request, unsigned attribute_timeout_seconds)
{
    struct fuse_init_out init = {
        .major = FUSE_KERNEL_VERSION, .minor = PROTOCOL_MINOR, .max_write = 4096};
    struct fuse_entry_out entry = {.nodeid = FILE_NODE,
                                   .entry_valid = ENTRY_TIMEOUT_SECONDS,
                                   .attr_valid = attribute_timeout_seconds,
                                   .attr = get_attributes(FILE_NODE)};
    struct fuse_attr_out attributes = {.attr_valid = attribute_timeout_seconds,
                                       .attr = get_attributes(request->nodeid)};
    struct fuse_open_out open_reply = {.open_flags = FOPEN_KEEP_CACHE};
    struct fuse_statfs_out volume = {.st.bsize = 4096};
    switch (request->opcode) {
    case FUSE_INIT:
        send_reply(request, 0, &init, sizeof init);
        break;
    case FUSE_LOOKUP:
        send_reply(request, 0, &entry, sizeof entry);
        break;
    case FUSE_GETATTR:
        send_reply(request, 0, &attributes, sizeof attributes);
        break;
    case FUSE_OPEN:
        send_reply(request, 0, &open_reply, sizeof open_reply);
        break;
    case FUSE_STATFS:
        send_reply(request, 0, &volume, sizeof volume);
        break;
    case FUSE_READ:
        send_reply(request, 0, FUSE_TEXT,
                   ((const struct fuse_read_in *)(request + 1))->offset ? 0 : strlen(FUSE_TEXT));
        break;
    case FUSE_FLUSH:
    case FUSE_RELEASE:
        send_reply(request, 0, NULL, 0);
        break;
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
        break;
    default:
        send_reply(request, ENOSYS, NULL, 0);
    }
}

pid_t fuse_start(const char *path, unsigned attribute_timeout_seconds)
{
    static struct fuse_in_header requests[1024];
    char options[100];
    device_fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=%u,group_id=%u", device_fd,
             getuid(), getgid());
    pid_t daemon_pid =
        device_fd >= 0 && mount("test", path, "fuse", MS_NOSUID | MS_NODEV, options) == 0 ? fork()
                                                                                          : -1;
    if (daemon_pid != 0) {
        close(device_fd);
        return daemon_pid;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (ssize_t size; (size = read(device_fd, requests, sizeof requests)) > 0 || errno == EINTR;)
        if (size > 0)
            handle_request(requests, attribute_timeout_seconds);
    _exit(0);
}
#else
pid_t fuse_start(const char *path, unsigned attribute_timeout_seconds)
{
    (void)path, (void)attribute_timeout_seconds;
    return -1;
}
#endif
