/* Extended attributes and access control lists (ACLs). */
#ifndef EVO_OS_ATTRIBUTES_H
#define EVO_OS_ATTRIBUTES_H

#include <stdbool.h>

/* Copies the ACL of `source_fd` to `destination_fd` if `should_copy_acl`. On Linux, also copies the
 * security label and user attributes. Skips what the file system or the process's permissions do
 * not allow. Returns 1 if the two ACLs may then differ, and otherwise a status. */
int evo_os_copy_attributes(int source_fd, int destination_fd, bool should_copy_acl);

#endif
