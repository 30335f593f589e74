/* Path resolution that cannot leave a directory. */
#ifndef EVO_FS_BENEATH_H
#define EVO_FS_BENEATH_H

/* The maximum number of symbolic links in one path, as on Linux. */
enum { EVO_MAX_LINKS = 40 };

/* Returns a descriptor, -EXDEV for a path that leaves `root`, or another negative errno.
 * It waits for another process's lease on the file to be broken, even with O_NONBLOCK. */
int evo_open_beneath(int root, const char *path, int flags);

#endif
