/* Runs shell scripts as subprocesses. Every test checks that no child or descriptor is leaked. */
#ifndef TESTS_PROCESS_PROGRAMS_H
#define TESTS_PROCESS_PROGRAMS_H

#include "fs/outcome.h"

#include <evoffload/process.h>

#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})
#define CONFIG(...) (&(evo_process_config){__VA_ARGS__})

/* In `script`, "$1" is the path of a FIFO. Descendants inherit its descriptor, so the FIFO stays
 * open until all the script's processes have exited. */
evo_future *run_script(const char *script, const evo_process_config *config);
/* Waits for a script's next `echo` to the FIFO. */
void wait_for_fifo_write(void);
/* Waits until no process has the FIFO open for writing. */
void wait_for_fifo_close(void);

/* Returns true if this process has a child, including a zombie. */
bool has_children(void);

void run_with_process_fixture(void (*test)(void));
#define PROCESS_TEST(name) FIXTURE_TEST(run_with_process_fixture, name)

#endif
