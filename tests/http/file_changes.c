/* A file that changes during its download. */
#include "http/file_fixture.h"

#include <sys/stat.h>

static void write_text(int fd, uint64_t offset)
{
    REQUIRE(pwrite(fd, "new", 3, (off_t)offset) == 3);
}

static void check_aborted_as_stale(void)
{
    CHECK(!client_read_body(&client));
    CHECK_EQ(wait_for_done_count(1), -ESTALE);
}

TEST_ALL_MODES(overwrite_aborts_download)
{
    write_text(pause_download(), high_offset + PATTERN_SIZE / 2);
    check_aborted_as_stale();
}

TEST_ALL_MODES(overwrite_with_longer_contents_aborts_download)
{
    int fd = pause_download();
    write_text(fd, high_offset);
    write_text(fd, high_offset + PATTERN_SIZE);
    check_aborted_as_stale();
}

TEST_ALL_MODES(overwrite_with_restored_mtime_aborts_download)
{
    int fd = pause_download();
    write_text(fd, high_offset + PATTERN_SIZE - 3);
    struct stat current_info;
    /* The change is undetectable until the ctime has advanced. */
    const evo_file_time opened_ctime = evo_file_opened_info(file)->changed;
    do {
        set_old_mtime(fd);
        REQUIRE(fstat(fd, &current_info) == 0);
    } while (current_info.st_ctim.tv_sec == opened_ctime.seconds &&
             current_info.st_ctim.tv_nsec == opened_ctime.nanoseconds);
    check_aborted_as_stale();
}

TEST_ALL_MODES(truncation_aborts_download)
{
    REQUIRE(ftruncate(pause_download(), (off_t)high_offset + PATTERN_SIZE - 1) == 0);
    CHECK(!client_read_body(&client));
    int status = wait_for_done_count(1);
    CHECK(status == -ENODATA || status == -ESTALE);
}

TEST_ALL_MODES(append_does_not_abort_download)
{
    write_text(pause_download(), high_offset + PATTERN_SIZE);
    check_download_completes();
}

TEST_ALL_MODES(chmod_does_not_abort_download)
{
    REQUIRE(fchmod(pause_download(), S_IRUSR) == 0);
    check_download_completes();
}

TEST_ALL_MODES(write_before_request_does_not_abort_download)
{
    write_pattern(evo_file_fd(file), 0, 1);
    check_part(0, PATTERN_SIZE);
}
