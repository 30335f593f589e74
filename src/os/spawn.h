/* Spawns a subprocess that inherits no unintended descriptor or signal state. */
#ifndef EVO_OS_SPAWN_H
#define EVO_OS_SPAWN_H

#include <spawn.h>
#include <stdbool.h>
#include <sys/types.h>

enum { EVO_STANDARD_STREAM_COUNT = 3 };

const char *const *evo_get_environment(void);

/* Creates a pipe whose descriptors are close-on-exec and above 2, even if a standard descriptor is
 * closed. Returns a status; both `fds` are -1 after a failure. */
int evo_spawn_open_pipe(int fds[2]);

/* Starts a program with `streams` as its standard descriptors, no other descriptor, and no signal
 * blocked or ignored. The program leads a new session and process group, so it has no controlling
 * terminal that could stop it with SIGTTIN or SIGTTOU. Returns a status. */
int evo_spawn(pid_t *pid, char *const *argv, char *const *environment,
              const int streams[EVO_STANDARD_STREAM_COUNT]);

/* For systems with no closefrom action: adds a close action for each descriptor that the child
 * would currently inherit. Returns an errno. */
int evo_spawn_close_each(posix_spawn_file_actions_t *actions);

/* Returns true if the group has a process that has not exited and that this process may signal. */
bool evo_is_process_group_running(pid_t group_id);

#endif
