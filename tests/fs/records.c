/* Descriptors whose reads and writes are records: none is lost, split or joined. */
#include "fs/directory.h"

#include <event2/buffer.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

enum { READ_SIZE = 4096 };

static const int record_socket_types[] = {SOCK_DGRAM, SOCK_SEQPACKET};

static evo_future *read_record(evo_file *file)
{
    return read_at(file, READ_SIZE, EVO_FS_POSITION);
}

/* Starts a read, and checks that it waits without a worker. */
static void start_waiting_read(struct outcome *outcome, evo_file *file)
{
    capture_outcome(outcome, read_record(file));
    await_idle(fixture.pool);
    run_loop_once();
    CHECK(!outcome->is_complete);
}

/* Lets `record_count` reads consume one record each, and fails their chain before any stage
 * runs. */
static void read_without_delivery(evo_file *file, size_t record_count)
{
    evo_future *futures[4];
    evo_promise *promise;
    struct outcome outcome;
    for (size_t i = 0; i < record_count; i++)
        futures[i] = read_record(file);
    futures[record_count] = evo_promise_new(fixture.bridge, &promise, NULL, NULL);
    capture_outcome(&outcome, evo_all(fixture.bridge, futures, record_count + 1));
    CHECK(resolves_to_text(read_at(file, 0, EVO_FS_POSITION),
                           "")); /* Ordered after the reads above. */
    evo_promise_complete(promise, -EIO, NULL, NULL);
    CHECK_EQ(await_completion(&outcome), -EIO);
}

/* Writes `length` bytes of `data` from an evbuffer that has one chain for each byte. */
static int write_fragmented(evo_file *file, const void *data, size_t length)
{
    struct evbuffer *buffer = evbuffer_new();
    for (size_t i = 0; i < length; i++)
        evbuffer_add_reference(buffer, (const char *)data + i, 1, NULL, NULL);
    int status = await_status(
        evo_fs_write_buffer(fixture.bridge, fixture.pool, file, buffer, EVO_FS_POSITION));
    evbuffer_free(buffer);
    return status;
}

FS_TEST(inotify_read_waits_for_an_event_and_returns_it)
{
    for (int is_blocking = 0; is_blocking < 2; is_blocking++) {
        evo_file *file =
            adopt_managed_file(inotify_init1(IN_CLOEXEC | (is_blocking ? 0 : IN_NONBLOCK)));
        REQUIRE(inotify_add_watch(evo_file_fd(file), ".", IN_CREATE) >= 0);
        const char *name = is_blocking ? "second" : "first";
        struct outcome outcome;
        start_waiting_read(&outcome, file);
        write_file_text(name, "");
        REQUIRE(CHECK_EQ(await_completion(&outcome), 0));
        const evo_bytes *event = outcome.value;
        CHECK(event->length > sizeof(struct inotify_event) &&
              strcmp(event->data + sizeof(struct inotify_event), name) == 0);
        free(outcome.value);
    }
}

FS_TEST(eventfd_counter_is_written_and_read_as_one_record)
{
    evo_file *file = adopt_managed_file(eventfd(0, EFD_CLOEXEC));
    uint64_t counter = 0x0102030405;
    struct outcome outcome;
    start_waiting_read(&outcome, file);
    CHECK_EQ(write_fragmented(file, &counter, sizeof counter), 0);
    CHECK(await_completion(&outcome) == 0 &&
          compare_and_free_bytes(outcome.value, &counter, sizeof counter));
    REQUIRE(eventfd_write(evo_file_fd(file), counter) == 0);
    read_without_delivery(file, 1);
    CHECK_EQ(await_status(read_at(file, sizeof counter - 1, EVO_FS_POSITION)), -EMSGSIZE);
    CHECK(resolves_to_bytes(read_record(file), &counter, sizeof counter));
}

FS_TEST(timerfd_read_returns_the_expiration_count)
{
    evo_file *file =
        adopt_managed_file(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    struct outcome outcome;
    start_waiting_read(&outcome, file);
    REQUIRE(timerfd_settime(evo_file_fd(file), 0, &(struct itimerspec){.it_value.tv_nsec = 1},
                            NULL) == 0);
    uint64_t expected_count = 1;
    CHECK(await_completion(&outcome) == 0 &&
          compare_and_free_bytes(outcome.value, &expected_count, sizeof expected_count));
}

FS_TEST(signalfd_read_returns_the_pending_signal)
{
    sigset_t signals, previous_mask;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    REQUIRE(pthread_sigmask(SIG_BLOCK, &signals, &previous_mask) == 0);
    evo_file *file = adopt_managed_file(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    struct outcome outcome;
    start_waiting_read(&outcome, file);
    REQUIRE(kill(getpid(), SIGUSR1) == 0);
    REQUIRE(CHECK_EQ(await_completion(&outcome), 0));
    const evo_bytes *bytes = outcome.value;
    struct signalfd_siginfo info;
    REQUIRE(CHECK_EQ(bytes->length, sizeof info));
    memcpy(&info, bytes->data, sizeof info);
    CHECK_EQ(info.ssi_signo, SIGUSR1);
    free(outcome.value);
    REQUIRE(pthread_sigmask(SIG_SETMASK, &previous_mask, NULL) == 0);
}

FS_TEST(datagrams_keep_their_boundaries_even_after_an_undelivered_read)
{
    static const char *const records[] = {"first", "", "third"};
    for (int i = 0; i < COUNT_OF(record_socket_types); i++) {
        int fds[2];
        REQUIRE(socketpair(AF_UNIX, record_socket_types[i] | SOCK_CLOEXEC, 0, fds) == 0);
        evo_file *reader = adopt_managed_file(fds[0]), *writer = adopt_managed_file(fds[1]);
        for (int j = 0; j < COUNT_OF(records); j++)
            CHECK_EQ(write_fragmented(writer, records[j], strlen(records[j])), 0);
        read_without_delivery(reader, COUNT_OF(records));
        for (int j = 0; j < COUNT_OF(records); j++)
            REQUIRE(resolves_to_text(read_record(reader), records[j]));
    }
}

FS_TEST(datagram_longer_than_the_read_fails_it_and_stays_queued)
{
    for (int i = 0; i < COUNT_OF(record_socket_types); i++) {
        int fds[2];
        REQUIRE(socketpair(AF_UNIX, record_socket_types[i] | SOCK_CLOEXEC, 0, fds) == 0);
        evo_file *reader = adopt_managed_file(fds[0]);
        CHECK_EQ(await_status(write_text(adopt_managed_file(fds[1]), "record", EVO_FS_POSITION)),
                 0);
        REQUIRE(CHECK_EQ(await_status(read_at(reader, 5, EVO_FS_POSITION)), -EMSGSIZE));
        read_without_delivery(reader, 1);
        CHECK_EQ(await_status(read_at(reader, 5, EVO_FS_POSITION)), -EMSGSIZE);
        CHECK(resolves_to_text(read_at(reader, 6, EVO_FS_POSITION), "record"));
    }
}

FS_TEST(packet_pipe_keeps_its_packet_boundaries)
{
    int fds[2];
    REQUIRE(pipe2(fds, O_DIRECT | O_CLOEXEC) == 0);
    evo_file *reader = adopt_managed_file(fds[0]), *writer = adopt_managed_file(fds[1]);
    REQUIRE(write_fragmented(writer, "first", 5) == 0 &&
            write_fragmented(writer, "second", 6) == 0);
    read_without_delivery(reader, 2);
    REQUIRE(resolves_to_text(read_record(reader), "first"));
    CHECK(resolves_to_text(read_record(reader), "second"));
}

FS_TEST(terminal_keeps_its_lines_and_end_of_file_after_an_undelivered_read)
{
    evo_file *master = adopt_managed_file(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    REQUIRE(grantpt(evo_file_fd(master)) == 0 && unlockpt(evo_file_fd(master)) == 0);
    evo_file *terminal = open_managed_file(ptsname(evo_file_fd(master)), O_RDWR | O_NOCTTY);
    CHECK_EQ(await_status(write_text(master, "first\n\004third\n", EVO_FS_POSITION)), 0);
    read_without_delivery(terminal, 3);
    REQUIRE(resolves_to_text(read_record(terminal), "first\n"));
    CHECK(resolves_to_text(read_record(terminal), "") &&
          resolves_to_text(read_record(terminal), "third\n"));
}

FS_TEST(non_blocking_regular_file_returns_the_bytes_read_before_eagain)
{
    evo_file *file = create_random_file(10);
    INJECT_FAULT(.call_mask = CALL_READ, .skip_count = 1, .error = EAGAIN);
    CHECK(resolves_to_bytes(read_record(file), random_data, 10));
    CHECK_EQ(await_status(read_record(file)), -EAGAIN);
}
