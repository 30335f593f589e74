/* Runs a subprocess on a worker, from spawning it until it has been reaped. */
#ifndef EVO_PROCESS_CHILD_H
#define EVO_PROCESS_CHILD_H

#include <evoffload/process.h>

struct evo_command {
    char **argv;
    char **environment;
    const char *input;
    size_t input_length;
    size_t max_output;
    int64_t grace_ms;
    int64_t timeout_ms;
};

/* An evo_work_fn. `command` points to a struct evo_command. */
int evo_child_run(evo_task *task, void *command);

#endif
