/* The cgroup parser, tested on temporary directory trees that mock /proc and /sys. */
#include "os/cgroup.h"
#include "support/await.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define CGROUP_FILE "proc/self/cgroup"
#define CGROUP_MOUNT "sys/fs/cgroup"

static char root_directory[PATH_MAX / 2];

static void create_root_directory(void)
{
    const char *parent_directory = getenv("TMPDIR");
    snprintf(root_directory, sizeof root_directory, "%s/evo-cgroup-XXXXXX",
             parent_directory ? parent_directory : "/tmp");
    REQUIRE(mkdtemp(root_directory) != NULL);
}

static int remove_entry(const char *path, const struct stat *file_info, int type,
                        struct FTW *walk_state)
{
    (void)file_info;
    (void)type;
    (void)walk_state;
    return remove(path);
}

static void run_in_temporary_root(void (*test)(void))
{
    create_root_directory();
    test();
    CHECK_EQ(nftw(root_directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

#define CGROUP_TEST(name) FIXTURE_TEST(run_in_temporary_root, name)

static void write_bytes(const char *relative_path, const char *bytes, size_t length)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root_directory, relative_path);
    for (char *slash = path + strlen(root_directory); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    /* Truncating a file makes some file systems flush it. */
    remove(path);
    FILE *file = fopen(path, "we");
    REQUIRE(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

static void write_text(const char *relative_path, const char *text)
{
    write_bytes(relative_path, text, strlen(text));
}

static int get_cpu_limit(void)
{
    return evo_cgroup_get_cpu_limit(root_directory);
}

static int parse_cpu_max(const char *cpu_max)
{
    write_text(CGROUP_FILE, "0::/\n");
    write_text(CGROUP_MOUNT "/cpu.max", cpu_max);
    return get_cpu_limit();
}

CGROUP_TEST(without_cgroup_files_there_is_no_quota)
{
    CHECK_EQ(get_cpu_limit(), 0);
    write_text(CGROUP_FILE, "");
    CHECK_EQ(get_cpu_limit(), 0);
    write_text(CGROUP_FILE, "0::/gone\n");
    CHECK_EQ(get_cpu_limit(), 0);
}

CGROUP_TEST(a_quota_is_rounded_up_to_whole_cpus)
{
    CHECK_EQ(parse_cpu_max("max 100000\n"), 0);
    CHECK_EQ(parse_cpu_max("1000 100000\n"), 1);
    CHECK_EQ(parse_cpu_max("200000 100000\n"), 2);
    CHECK_EQ(parse_cpu_max("200001 100000\n"), 3);
}

CGROUP_TEST(an_invalid_quota_is_ignored_and_a_huge_quota_does_not_overflow)
{
    const char *const invalid_quotas[] = {"", "\n", "5", "5 0", "5 -1", "-5 1", "0 1", "five 1"};
    for (int i = 0; i < COUNT_OF(invalid_quotas); i++)
        CHECK_EQ(parse_cpu_max(invalid_quotas[i]), 0);
    CHECK_EQ(parse_cpu_max("99999999999999999999999 1"), INT_MAX);
    CHECK_EQ(parse_cpu_max("1 99999999999999999999999"), 1);
}

CGROUP_TEST(a_group_name_may_contain_colons_spaces_and_non_ascii_characters)
{
    write_text(CGROUP_FILE, "0::/pods.slice:cri:café 1");
    write_text(CGROUP_MOUNT "/pods.slice:cri:café 1/cpu.max", "300000 100000\n");
    CHECK_EQ(get_cpu_limit(), 3);
}

CGROUP_TEST(a_container_quota_is_found_at_the_mount_root_for_any_group_name)
{
    write_text(CGROUP_FILE, "4:cpu,cpuacct:/docker/0123abcd\n");
    write_text(CGROUP_MOUNT "/cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
    write_text(CGROUP_MOUNT "/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    CHECK_EQ(get_cpu_limit(), 2);
    write_text(CGROUP_MOUNT "/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    CHECK_EQ(get_cpu_limit(), 0);
}

CGROUP_TEST(version_1_reads_the_cpu_controller_and_ignores_similar_names)
{
    write_text(CGROUP_MOUNT "/cpu/job/cpu.cfs_quota_us", "400000\n");
    write_text(CGROUP_MOUNT "/cpu/job/cpu.cfs_period_us", "100000\n");
    write_text(CGROUP_FILE, "5:cpuset:/job\n4:cpuacct:/job\n1:name=cpu:/job\n0::/job\n");
    CHECK_EQ(get_cpu_limit(), 0);
    write_text(CGROUP_FILE, "5:cpuset:/\n4:cpuacct,cpu:/job\n0::/\n");
    CHECK_EQ(get_cpu_limit(), 4);
}

/* Version 1 has a line for each of a dozen controllers, and orchestrators nest long names. */
CGROUP_TEST(the_cpu_line_is_found_after_many_long_lines)
{
    static char cgroup_text[16384];
    size_t length = 0;
    for (int i = 0; i < 12; i++)
        length += (size_t)sprintf(cgroup_text + length, "%d:memory:/%0200d/%0200d\n", i + 3, i, i);
    sprintf(cgroup_text + length, "2:cpu:/\n");
    write_text(CGROUP_FILE, cgroup_text);
    write_text(CGROUP_MOUNT "/cpu/cpu.cfs_quota_us", "100000\n");
    write_text(CGROUP_MOUNT "/cpu/cpu.cfs_period_us", "100000\n");
    CHECK_EQ(get_cpu_limit(), 1);
}

CGROUP_TEST(the_smallest_quota_of_a_group_and_its_ancestors_applies)
{
    const char *const files[] = {CGROUP_MOUNT "/cpu.max", CGROUP_MOUNT "/a/cpu.max",
                                 CGROUP_MOUNT "/a/b/cpu.max", CGROUP_MOUNT "/a/b/c/cpu.max"};
    uint64_t rng_state = harness_get_seed();
    write_text(CGROUP_FILE, "0::/a/b/c\n");
    write_text(CGROUP_MOUNT "/a/sibling/cpu.max", "1 100000\n");
    for (int iteration = 0; iteration < 100; iteration++) {
        int expected_cpu_count = 0;
        for (int i = 0; i < COUNT_OF(files); i++) {
            int period_us = 1000 + get_random_below(&rng_state, 999000);
            int cpu_count =
                get_random_below(&rng_state, 2) ? 2 + get_random_below(&rng_state, 64) : 0;
            char text[64];
            snprintf(text, sizeof text, "%d %d\n",
                     cpu_count * period_us - get_random_below(&rng_state, period_us), period_us);
            write_text(files[i], cpu_count ? text : "max 100000\n");
            if (cpu_count && (!expected_cpu_count || cpu_count < expected_cpu_count))
                expected_cpu_count = cpu_count;
        }
        CHECK_EQ(get_cpu_limit(), expected_cpu_count);
    }
}

/* No token contains a dot, so no generated path refers to a file outside `root_directory`. */
static void write_random_tokens(const char *relative_path, int max_token_count, uint64_t *rng_state)
{
    static const char *const tokens[] = {
        ":",   ":", "/",   "/a",     "\n",      ",",        " ",  "cpu",
        "0",   "7", "-",   "100000", "0::/a\n", "1:cpu:/a", "%s", "9223372036854775807",
        "max", "",  "\377"};
    static char text[65536];
    size_t length = 0;
    for (int count = get_random_below(rng_state, max_token_count); count > 0; count--) {
        const char *token = tokens[get_random_below(rng_state, COUNT_OF(tokens))];
        size_t size = *token ? strlen(token) : 1;
        int repeat_count = get_random_below(rng_state, 200) ? 1 : get_random_below(rng_state, 3000);
        for (size_t i = 0; i < size * (size_t)repeat_count && length < sizeof text; i++)
            text[length++] = token[i % size];
    }
    write_bytes(relative_path, text, length);
}

CGROUP_TEST(random_data_in_the_cgroup_file_yields_only_an_existing_quota)
{
    uint64_t rng_state = harness_get_seed();
    int quota_found_count = 0;
    write_text(CGROUP_MOUNT "/a/cpu.max", "500000 100000\n");
    write_text(CGROUP_MOUNT "/cpu/a/cpu.cfs_quota_us", "300000\n");
    write_text(CGROUP_MOUNT "/cpu/a/cpu.cfs_period_us", "100000\n");
    for (int iteration = 0; iteration < 1000; iteration++) {
        write_random_tokens(CGROUP_FILE, 30, &rng_state);
        int cpu_count = get_cpu_limit();
        CHECK(cpu_count == 0 || cpu_count == 3 || cpu_count == 5);
        quota_found_count += cpu_count != 0;
    }
    CHECK(quota_found_count > 0);
}

CGROUP_TEST(random_data_in_the_quota_files_never_yields_a_negative_count)
{
    uint64_t rng_state = harness_get_seed();
    write_text(CGROUP_FILE, "1:cpu:/\n0::/\n");
    for (int iteration = 0; iteration < 500; iteration++) {
        write_random_tokens(CGROUP_MOUNT "/cpu.max", 6, &rng_state);
        write_random_tokens(CGROUP_MOUNT "/cpu/cpu.cfs_quota_us", 3, &rng_state);
        write_random_tokens(CGROUP_MOUNT "/cpu/cpu.cfs_period_us", 3, &rng_state);
        CHECK(get_cpu_limit() >= 0);
    }
}
