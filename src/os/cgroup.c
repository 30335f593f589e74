#include "os/cgroup.h"

#include "os/compiler.h"
#include "os/kernel_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SETTING_FILE_SIZE = 64, CGROUP_FILE_SIZE = 16384 };

struct hierarchy {
    const char *root;
    const char *mount_path; /* Relative to /sys/fs/cgroup. */
    bool is_v1;
};

static int get_lower_limit(int limit, int other_limit)
{
    return limit && other_limit ? EVO_MIN(limit, other_limit) : limit + other_limit;
}

static void read_setting(const struct hierarchy *hierarchy, const char *group, const char *name,
                         char text[SETTING_FILE_SIZE])
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/sys/fs/cgroup%s%s/%s", hierarchy->root,
                          hierarchy->mount_path, group, name);
    if (length >= (int)sizeof path || !evo_kernel_file_read(path, text, SETTING_FILE_SIZE))
        text[0] = '\0';
}

/* Returns the quota in CPUs, or 0 for none. With no quota, the file contains "max 100000" in cgroup
 * v2, and -1 in v1. */
static int read_group_limit(const struct hierarchy *hierarchy, const char *group)
{
    char text[SETTING_FILE_SIZE];
    char *remainder;
    read_setting(hierarchy, group, hierarchy->is_v1 ? "cpu.cfs_quota_us" : "cpu.max", text);
    long long quota_us = strtoll(text, &remainder, 10);
    if (quota_us <= 0)
        return 0;
    if (hierarchy->is_v1) {
        read_setting(hierarchy, group, "cpu.cfs_period_us", text);
        remainder = text;
    }
    long long period_us = strtoll(remainder, NULL, 10);
    return period_us > 0 ? (int)EVO_MIN((quota_us - 1) / period_us + 1, INT_MAX) : 0;
}

/* Continuing up to the mount point also finds a container's own cgroup, which is mounted there. */
static int read_limit_with_ancestors(const struct hierarchy *hierarchy, char *group)
{
    int limit = read_group_limit(hierarchy, group);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        limit = get_lower_limit(limit, read_group_limit(hierarchy, group));
    }
    return limit;
}

static bool has_cpu_controller(const char *controllers)
{
    for (const char *name = controllers; *name; name += *name == ',') {
        size_t length = strcspn(name, ",");
        if (length == 3 && memcmp(name, "cpu", 3) == 0)
            return true;
        name += length;
    }
    return false;
}

/* `line` is "id:controllers:group", with an empty controller list in cgroup v2. */
static int read_limit_for_line(const char *root, char *line)
{
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    if (!line)
        return 0;
    if (!*controllers)
        return read_limit_with_ancestors(&(struct hierarchy){root, "", false}, line);
    if (!has_cpu_controller(controllers))
        return 0;

    /* A hierarchy with several controllers is mounted under their combined names, and the symlink
     * named "cpu" may be missing. */
    char mount_path[SETTING_FILE_SIZE];
    char path[PATH_MAX];
    (void)snprintf(mount_path, sizeof mount_path, "/%s", controllers);
    (void)snprintf(path, sizeof path, "%s/sys/fs/cgroup%s", root, mount_path);
    return read_limit_with_ancestors(
        &(struct hierarchy){root, access(path, F_OK) ? "/cpu" : mount_path, true}, line);
}

int evo_cgroup_get_cpu_limit(const char *root)
{
    char path[PATH_MAX];
    char groups[CGROUP_FILE_SIZE];
    (void)snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    if (!evo_kernel_file_read(path, groups, sizeof groups))
        return 0;
    int limit = 0;
    for (char *remainder = groups; remainder;)
        limit = get_lower_limit(limit, read_limit_for_line(root, strsep(&remainder, "\n")));
    return limit;
}
