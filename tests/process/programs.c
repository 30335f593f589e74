#include "process/programs.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char fifo_path[64];
static int fifo_fd;

evo_future *run_script(const char *script, const evo_process_config *config)
{
    return evo_process_run(fixture.bridge, fixture.pool, ARGV("sh", "-c", script, "sh", fifo_path),
                           config);
}

void wait_for_fifo_write(void)
{
    char byte;
    RUN_LOOP_UNTIL(read(fifo_fd, &byte, 1) == 1);
}

void wait_for_fifo_close(void)
{
    char byte;
    AWAIT(read(fifo_fd, &byte, 1) == 0);
}

bool has_children(void)
{
    siginfo_t info;
    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void run_with_process_fixture(void (*test)(void))
{
    char directory[] = "/tmp/evo-process-XXXXXX";
    REQUIRE(mkdtemp(directory) != NULL);
    snprintf(fifo_path, sizeof fifo_path, "%s/fifo", directory);
    REQUIRE(mkfifo(fifo_path, 0600) == 0);
    fifo_fd = open(fifo_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    REQUIRE(fifo_fd >= 0);
    open_leak_checked_fixture();
    test();
    CHECK(!has_children());
    close_leak_checked_fixture();
    close(fifo_fd);
    CHECK(unlink(fifo_path) == 0 && rmdir(directory) == 0);
}
