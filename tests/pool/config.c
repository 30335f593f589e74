#include "os/cpu.h"
#include "support/fixture.h"

#include <math.h>
#include <sched.h>

static void check_defaults(evo_pool *pool)
{
    evo_pool_config config = get_pool_config(pool);
    CHECK(strcmp(config.name, "evo") == 0);
    CHECK_EQ(config.core_threads, 0);
    CHECK_EQ(config.max_threads, evo_cpu_count() < 2 ? 4 : 2 * evo_cpu_count());
    CHECK_EQ(config.queue_capacity, 1024);
    CHECK_EQ(config.rejection, EVO_REJECT_ABORT);
    CHECK_EQ(config.keepalive_ms, 60000);
    CHECK_EQ(config.stack_size, sizeof(void *) > 4 ? 8 << 20 : 1 << 20);
    CHECK_EQ(get_pool_stats(pool).threads, 0);
}

POOL_TEST(a_null_or_zeroed_config_means_the_defaults)
{
    evo_pool *pool = evo_pool_new(NULL);
    check_defaults(pool);
    CHECK_EQ(evo_pool_free(pool), 0);
    check_defaults(POOL(0));
}

POOL_TEST(the_default_queue_is_bounded)
{
    CHECK_EQ(fill_pool(POOL(.core_threads = 3)), 3 + 1024);
}

POOL_TEST(a_name_of_63_bytes_is_copied_without_truncation)
{
    char name[EVO_NAME_SIZE] = {0};
    memset(name, 'n', sizeof name - 1);
    evo_pool *pool = POOL(.name = name);
    name[0] = 'x';
    CHECK_EQ(strspn(get_pool_config(pool).name, "n"), 63);
}

ONLY_IF(EVO_LINUX_EXTRAS, the_cpu_list_is_copied)
POOL_TEST(the_cpu_list_is_copied)
{
    int cpu = sched_getcpu();
    int cpus[] = {cpu};
    evo_pool *pool = POOL(.cpus = cpus, .cpus_length = 1);
    cpus[0] = -1;
    CHECK_EQ(get_pool_config(pool).cpus_length, 1);
    CHECK_EQ(get_pool_config(pool).cpus[0], cpu);
}

POOL_TEST(the_result_of_get_config_can_create_another_pool)
{
    evo_pool *cloned_pool = fixture_create_pool(
        get_pool_config(POOL(.core_threads = 2, .queue_capacity = EVO_QUEUE_NONE)));
    CHECK_EQ(fill_pool(cloned_pool), 2);
}

POOL_TEST(the_largest_settings_are_accepted)
{
    evo_pool *pool = POOL(.max_threads = EVO_MAX_THREADS, .queue_capacity = INT32_MAX,
                          .keepalive_ms = EVO_MAX_DURATION_MS);
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
    sleep_ms(5);
    CHECK_EQ(get_pool_stats(pool).threads, 1);
}

static void check_preset(evo_pool_config preset, int core_threads, int max_threads, int capacity)
{
    evo_pool *pool = fixture_create_pool(preset);
    evo_pool_config config = get_pool_config(pool);
    CHECK(strcmp(config.name, "preset") == 0);
    CHECK_EQ(config.core_threads, core_threads);
    CHECK_EQ(config.max_threads, max_threads);
    CHECK_EQ(config.queue_capacity, capacity);
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
}

POOL_TEST(presets_are_bounded_and_sized_as_documented)
{
    int cpu_count = evo_cpu_count();
    check_preset(evo_preset_fixed("preset", 5), 5, 5, 1024);
    check_preset(evo_preset_single("preset"), 1, 1, 1024);
    check_preset(evo_preset_cached("preset"), 0, 256, EVO_QUEUE_NONE);
    check_preset(evo_preset_cpu("preset"), cpu_count + 1, cpu_count + 1, 1024);
    check_preset(evo_preset_io("preset"), 2 * cpu_count, 2 * cpu_count, 1024);
    CHECK_EQ(get_pool_config(fixture_create_pool(evo_preset_cached(NULL))).keepalive_ms, 60000);

    evo_pool_config per_task_config =
        get_pool_config(fixture_create_pool(evo_preset_thread_per_task(NULL)));
    CHECK(per_task_config.thread_per_task);
    CHECK_EQ(per_task_config.max_threads, 256);
    CHECK(per_task_config.queue_capacity != EVO_QUEUE_UNBOUNDED);
}

TEST(sizing_is_cpus_times_one_plus_wait_over_compute)
{
    CHECK_EQ(evo_threads_for(0, 1), evo_cpu_count());
    CHECK_EQ(evo_threads_for(90, 10), 10 * evo_cpu_count());
    CHECK_EQ(evo_threads_for(0.5, 0.25), 3 * evo_cpu_count());
    CHECK_EQ(evo_threads_for(1e300, 1e-300), EVO_MAX_THREADS);
    CHECK_EQ(evo_threads_for(INFINITY, 1), EVO_MAX_THREADS);
}

static void *count_cpus_when_pinned(void *unused)
{
    cpu_set_t cpu_set;
    REQUIRE(sched_getaffinity(0, sizeof cpu_set, &cpu_set) == 0);
    CHECK(evo_cpu_count() >= 1 && evo_cpu_count() <= CPU_COUNT(&cpu_set));
    cpu_set_t allowed_cpus = cpu_set;
    CPU_ZERO(&cpu_set);
    CPU_SET(sched_getcpu(), &cpu_set);
    REQUIRE(sched_setaffinity(0, sizeof cpu_set, &cpu_set) == 0);
    CHECK_EQ(evo_cpu_count(), 1);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed_cpus))
            CHECK(evo_cpu_exists(cpu));
    return unused;
}

ONLY_IF(EVO_LINUX_EXTRAS, a_pinned_thread_counts_one_cpu_and_the_other_cpus_remain_valid)
TEST(a_pinned_thread_counts_one_cpu_and_the_other_cpus_remain_valid)
{
    run_on_new_thread(count_cpus_when_pinned, NULL);
}

static void check_default_pool(evo_default pool_kind, const char *name)
{
    evo_pool *pool = evo_default_pool(pool_kind);
    CHECK(pool == evo_default_pool(pool_kind));
    evo_pool_config config = get_pool_config(pool);
    CHECK(strcmp(config.name, name) == 0);
    CHECK(config.adaptive && config.max_threads >= 256);
    CHECK(get_pool_stats(pool).concurrency_limit >= 16);
    CHECK_EQ(config.queue_capacity, 4096);
    CHECK(config.keepalive_ms <= 10000 && (config.core_threads == 0 || config.core_timeout));

    config.max_threads = 4;
    CHECK_EQ(evo_pool_reconfigure(pool, &config), 0);
    CHECK_EQ(get_pool_stats(pool).concurrency_limit, 4);
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
    CHECK_EQ(evo_pool_free(pool), 0);
}

TEST(a_default_pool_is_created_on_first_use_and_again_after_a_free)
{
    for (int iteration = 0; iteration < 2; iteration++) {
        check_default_pool(EVO_DEFAULT_DISK, "evo-disk");
        check_default_pool(EVO_DEFAULT_DNS, "evo-dns");
    }
}

static void *get_disk_pool(void *pool)
{
    gate_pass(&fixture.gate);
    *(evo_pool **)pool = evo_default_pool(EVO_DEFAULT_DISK);
    return NULL;
}

POOL_TEST(threads_that_race_for_a_default_pool_get_the_same_one)
{
    evo_pool *pools[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        threads[i] = thread_start(get_disk_pool, &pools[i]);
    gate_await_arrivals(&fixture.gate, 4);
    gate_open(&fixture.gate);
    for (int i = 0; i < 4; i++) {
        thread_join(threads[i]);
        CHECK(pools[i] && pools[i] == pools[0]);
    }
    CHECK_EQ(evo_pool_free(pools[0]), 0);
}

/* Regression case from another project: Node.js issue 8436. */
POOL_TEST(slow_lookups_do_not_starve_file_work)
{
    evo_pool *dns_pool = evo_default_pool(EVO_DEFAULT_DNS);
    evo_pool *disk_pool = evo_default_pool(EVO_DEFAULT_DISK);
    CHECK_EQ(fill_pool(dns_pool), get_pool_config(dns_pool).max_threads + 4096);
    CHECK_EQ(run_on_pool(disk_pool, run_no_op, NULL), 0);
    gate_open(&fixture.gate);
    CHECK_EQ(evo_pool_free(dns_pool), 0);
    CHECK_EQ(evo_pool_free(disk_pool), 0);
}
