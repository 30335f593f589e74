/* Reads random blocks of the fixture file with O_DIRECT. */
#include "harness/fixture.h"
#include "workloads/workload.h"

#include <unistd.h>

static int direct_fd;

static void open_fixture(const trial *trial_config)
{
    (void)trial_config;
    direct_fd = fixture_open_direct();
}

static void read_random_block(void)
{
    _Alignas(SAMPLE_SIZE) char block[SAMPLE_SIZE];
    int64_t offset = (int64_t)(workload_get_random() % (fixture_size / SAMPLE_SIZE)) * SAMPLE_SIZE;
    ssize_t read_size = pread(direct_fd, block, sizeof block, offset);
    require_success(read_size >= 0, "pread");
    fixture_check_block(block, (size_t)read_size, offset);
    workload_add_progress(1);
}

const workload workload_uncached = {.create_fixture = fixture_create,
                                    .remove_fixture = fixture_remove,
                                    .prepare = open_fixture,
                                    .run_job = read_random_block};
