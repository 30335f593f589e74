#include "os/attributes.h"

#include "os/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#if EVO_LINUX_EXTRAS

#include <sys/xattr.h>

enum { MAX_VALUE_SIZE = 65536, MAX_NAME_LIST_SIZE = 65536 };

static const char acl_attribute_name[] = "system.posix_acl_access";

/* Excludes file capabilities and signatures, which are valid only for the old contents. */
static bool should_copy_attribute(const char *name)
{
    return strncmp(name, "user.", strlen("user.")) == 0 || strcmp(name, "security.selinux") == 0;
}

static int convert_attribute_errno(void)
{
    return errno == ENOTSUP || errno == ENODATA || errno == EPERM || errno == EACCES ? 0 : -errno;
}

static int copy_attribute(int source_fd, int destination_fd, const char *name, char *value)
{
    ssize_t size = fgetxattr(source_fd, name, value, MAX_VALUE_SIZE);
    return size < 0 || fsetxattr(destination_fd, name, value, (size_t)size, 0) != 0
               ? convert_attribute_errno()
               : 0;
}

static int convert_acl_errno(void)
{
    if (errno == ENOTSUP || errno == ENODATA)
        return 0;
    /* EINVAL means that the ACL names a user or group outside this user namespace. */
    return errno == EPERM || errno == EACCES || errno == EINVAL ? 1 : -errno;
}

static int copy_acl(int source_fd, int destination_fd, bool should_copy_acl, char *value)
{
    /* A new file inherits its directory's default ACL, which `source_fd` may not have. */
    int status = fremovexattr(destination_fd, acl_attribute_name) == 0 ? 0 : convert_acl_errno();
    if (status != 0)
        return status;
    ssize_t size = fgetxattr(source_fd, acl_attribute_name, value, MAX_VALUE_SIZE);
    if (size < 0)
        return convert_acl_errno();
    if (should_copy_acl &&
        fsetxattr(destination_fd, acl_attribute_name, value, (size_t)size, 0) == 0)
        return 0;
    return should_copy_acl && convert_acl_errno() < 0 ? convert_acl_errno() : 1;
}

int evo_os_copy_attributes(int source_fd, int destination_fd, bool should_copy_acl)
{
    char *names = malloc(MAX_NAME_LIST_SIZE + MAX_VALUE_SIZE);
    if (!names)
        return -ENOMEM;
    char *value = names + MAX_NAME_LIST_SIZE;
    ssize_t length = flistxattr(source_fd, names, MAX_NAME_LIST_SIZE);
    int status = length < 0 ? convert_attribute_errno() : 0;
    for (char *name = names; status == 0 && name - names < length; name += strlen(name) + 1)
        if (should_copy_attribute(name))
            status = copy_attribute(source_fd, destination_fd, name, value);
    /* The ACL is copied last, because it may remove the permission to set the other attributes. */
    if (status == 0)
        status = copy_acl(source_fd, destination_fd, should_copy_acl, value);
    free(names);
    return status;
}

#elif defined(__APPLE__)

#include <sys/acl.h>

int evo_os_copy_attributes(int source_fd, int destination_fd, bool should_copy_acl)
{
    acl_t acl = acl_get_fd_np(source_fd, ACL_TYPE_EXTENDED);
    if (!acl && errno != ENOENT)
        return errno == ENOTSUP || errno == EOPNOTSUPP ? 0 : 1;
    bool source_has_acl = acl;
    /* Setting an empty ACL removes the entries that the new file inherited from its directory. */
    if (!source_has_acl && !(acl = acl_init(0)))
        return -ENOMEM;
    bool is_copied = (should_copy_acl || !source_has_acl) &&
                     acl_set_fd_np(destination_fd, acl, ACL_TYPE_EXTENDED) == 0;
    bool is_acl_unsupported =
        !is_copied && !source_has_acl && (errno == ENOTSUP || errno == EOPNOTSUPP);
    acl_free(acl);
    return !is_copied && !is_acl_unsupported;
}

#elif defined(_PC_ACL_NFS4) /* FreeBSD and NetBSD */

#include <sys/acl.h>

static bool has_nontrivial_acl(int fd, acl_type_t type)
{
    int is_trivial = 0;
    acl_t acl = acl_get_fd_np(fd, type);
    if (acl) {
        acl_is_trivial_np(acl, &is_trivial);
        acl_free(acl);
    }
    return !is_trivial;
}

/* Copies no ACL: on ZFS, the subsequent fchmod() would discard it. */
int evo_os_copy_attributes(int source_fd, int destination_fd, bool should_copy_acl)
{
    (void)should_copy_acl;
    bool is_nfs4 = fpathconf(source_fd, _PC_ACL_NFS4) > 0;
    if (!is_nfs4 && fpathconf(source_fd, _PC_ACL_EXTENDED) <= 0)
        return 0;
    acl_type_t type = is_nfs4 ? ACL_TYPE_NFS4 : ACL_TYPE_ACCESS;
    return has_nontrivial_acl(source_fd, type) || has_nontrivial_acl(destination_fd, type);
}

#else

int evo_os_copy_attributes(int source_fd, int destination_fd, bool should_copy_acl)
{
    (void)source_fd, (void)destination_fd, (void)should_copy_acl;
    return 0;
}

#endif
