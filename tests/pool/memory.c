#include "support/fixture.h"
#include "support/proc.h"

enum { MAX_GROWTH_KIB = 1024 };

POOL_TEST(repeatedly_submitting_and_cancelling_jobs_uses_constant_memory)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    int64_t baseline_kib = 0;
    for (int i = 0; i < scale_test_size(400000); i++) {
        if (i == 1000)
            baseline_kib = proc_get_memory_kib();
        evo_job *job = submit_job(pool, run_no_op, NULL);
        CHECK_EQ(evo_job_cancel(job), EVO_WAS_QUEUED);
        evo_job_free(job);
    }
    CHECK(proc_get_memory_kib() - baseline_kib < MAX_GROWTH_KIB);
}

POOL_TEST(a_queued_task_uses_at_most_128_bytes_which_are_released_after_a_burst)
{
    int task_count = scale_test_size(400000);
    evo_pool *pool = create_busy_pool(EVO_QUEUE_UNBOUNDED, EVO_REJECT_ABORT);
    int64_t baseline_kib = proc_get_memory_kib();
    for (int i = 0; i < task_count; i++)
        CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    CHECK(proc_get_memory_kib() - baseline_kib < task_count / (1024 / 128) + MAX_GROWTH_KIB);
    drain_gate(pool);
    AWAIT(proc_get_memory_kib() - baseline_kib < 2 * MAX_GROWTH_KIB);
}
