#include "cxx/coroutine_fixture.hpp"

#include <fcntl.h>

namespace
{

evo::task<int> double_on_pool(coroutine_fixture &loop, int operand)
{
    co_return co_await loop.submit_task([operand] { return 2 * operand; });
}

evo::task<int> return_immediately(int operand)
{
    co_return operand;
}

evo::task<int> await_recursively(coroutine_fixture &loop, int depth, bool should_block)
{
    if (depth > 0)
        co_return 1 + co_await await_recursively(loop, depth - 1, should_block);
    if (should_block)
        co_await loop.start_long_delay();
    co_return 0;
}

} // namespace

TEST(a_coroutine_starts_asynchronously_and_resumes_on_the_loop)
{
    coroutine_fixture loop;
    bool has_started = false;
    int actual = 0;
    auto future = loop.spawn_task([&]() -> evo::task<std::unique_ptr<int>> {
        has_started = true;
        auto number = co_await loop.submit_task([] { return std::make_unique<int>(21); });
        CHECK_EQ(evo_bridge_check(loop.bridge.get()), 0);
        *number = co_await double_on_pool(loop, *number);
        co_return number;
    });
    CHECK(!has_started);
    CHECK_EQ(loop.run_chain(std::move(future).then_loop(
                 [&](std::unique_ptr<int> number) { actual = *number; })),
             0);
    CHECK_EQ(actual, 42);
}

TEST(awaiting_a_c_future_gives_its_status_or_owns_its_value)
{
    coroutine_fixture loop;
    evo_bridge *bridge = loop.bridge.get();
    int destroy_count = 0;
    evo_destroy_fn count_destruction = [](void *counter) { ++*static_cast<int *>(counter); };
    auto coroutine = [&]() -> evo::task<> {
        int status = co_await evo_ready(bridge, 17, &destroy_count, count_destruction);
        CHECK(status == 17 && destroy_count == 1);
        auto failure = co_await evo::get_result<int>(
            evo_ready(bridge, -EIO, &destroy_count, count_destruction));
        auto file = co_await evo::get_result<evo_file>(
            evo_fs_open(bridge, nullptr, "/dev/zero", O_RDONLY, 0));
        auto bytes =
            co_await evo::get_result<evo_bytes>(evo_fs_read(bridge, nullptr, &*file, 8, 0));
        co_await evo_fs_close(bridge, nullptr, file.release());
        CHECK(bytes->length == 8 && bytes->data[7] == 0);
        CHECK(failure.status() == -EIO && failure.get() == &destroy_count && destroy_count == 1);
    };
    CHECK_EQ(loop.run_task(coroutine), 0);
    CHECK_EQ(destroy_count, 2);
}

TEST(a_failed_or_unstarted_future_throws_at_the_co_await)
{
    coroutine_fixture loop;
    std::vector<int> statuses;
    auto coroutine = [&]() -> evo::task<> {
        for (int i = 0; i < 3; i++) {
            try {
                if (i == 0)
                    co_await loop.submit_task([] { throw evo::error(-EIO); });
                else if (i == 1)
                    co_await evo_no_future(-ENOSPC);
                else
                    co_await loop.start_long_delay().timeout(0ms);
            } catch (const evo::error &error) {
                statuses.push_back(error.status());
            }
        }
        co_await loop.make_c_future(-EPIPE);
        CHECK(false);
    };
    CHECK_EQ(loop.run_task(coroutine), -EPIPE);
    CHECK((statuses == std::vector<int>{-EIO, -ENOSPC, EVO_ETIMEDOUT}));
}

TEST(an_exception_keeps_its_type_between_tasks_and_becomes_a_status_at_the_chain)
{
    coroutine_fixture loop;
    auto throw_range_error = [&]() -> evo::task<int> {
        co_await loop.make_c_future(0);
        throw std::out_of_range("index 9");
    };
    int catch_count = 0;
    auto coroutine = [&]() -> evo::task<> {
        try {
            co_await throw_range_error();
        } catch (const std::out_of_range &) {
            catch_count++;
            throw;
        }
    };
    CHECK_EQ(loop.run_task(coroutine), EVO_EEXCEPTION);
    CHECK_EQ(catch_count, 1);
    CHECK(loop.has_logged("index 9"));
}

TEST(cancellation_destroys_the_frames_after_the_running_task_and_before_the_final_callback)
{
    coroutine_fixture loop;
    gate task_gate = GATE_CLOSED;
    std::string events;
    auto inner = [&]() -> evo::task<> {
        destruction_recorder recorder(events, 'i');
        co_await loop.submit_task([&] {
            gate_pass(&task_gate);
            recorder.events += 'w';
        });
        CHECK(false);
    };
    auto future = loop.spawn_task([&]() -> evo::task<> {
        destruction_recorder recorder(events, 'o');
        co_await inner();
        CHECK(false);
    });
    evo_future *c_future = future.get();
    std::move(future).finally([&](int status) {
        CHECK_EQ(status, EVO_ECANCELED);
        events += 'f';
    });
    loop.run_ready_callbacks();
    gate_await_arrivals(&task_gate, 1);
    CHECK_EQ(evo_cancel(c_future), EVO_WAS_RUNNING);
    loop.run_ready_callbacks();
    gate_open(&task_gate);
    loop.run_loop();
    CHECK(events == "wiof");
}

TEST(a_timeout_of_the_coroutine_applies_immediately_and_keeps_its_frame)
{
    coroutine_fixture loop;
    gate task_gate = GATE_CLOSED;
    std::string events;
    auto future = loop.spawn_task([&]() -> evo::task<> {
        destruction_recorder recorder(events, 'd');
        co_await loop.submit_task([&] {
            gate_pass(&task_gate);
            recorder.events += 'w';
        });
    });
    loop.run_ready_callbacks();
    gate_await_arrivals(&task_gate, 1);
    CHECK_EQ(loop.run_chain(std::move(future).timeout(0ms).recover_loop([&](int status) {
        CHECK_EQ(status, EVO_ETIMEDOUT);
        events += 't';
        gate_open(&task_gate);
    })),
             0);
    CHECK(events == "twd");
}

TEST(cancelling_only_the_awaited_future_resumes_the_coroutine)
{
    coroutine_fixture loop;
    auto coroutine = [&]() -> evo::task<> {
        evo::scope scope = evo::make_scope(loop.bridge.get());
        auto delay = loop.start_long_delay().in_scope(scope.get());
        scope.reset();
        auto result = co_await evo::get_result(std::move(delay));
        CHECK_EQ(result.status(), EVO_ECANCELED);
    };
    CHECK_EQ(loop.run_task(coroutine), 0);
}

TEST(a_coroutine_is_destroyed_if_it_never_starts_or_its_bridge_is_freed)
{
    coroutine_fixture loop;
    int destroy_count = 0, final_status = STATUS_PENDING;
    auto wait_forever = [&]([[maybe_unused]] auto tracker) -> evo::task<> {
        co_await loop.start_long_delay();
    };
    auto create_task = [&] { return wait_forever(make_destruction_tracker(destroy_count)); };
    (void)create_task();
    CHECK_EQ(get_thrown_status([&] { evo::spawn(nullptr, create_task()); }), -EINVAL);
    auto cancelled_future = loop.spawn_task(create_task());
    evo_cancel(cancelled_future.get());
    CHECK_EQ(loop.run_chain(std::move(cancelled_future)), EVO_ECANCELED);
    CHECK_EQ(destroy_count, 3);

    loop.spawn_task(create_task()).finally([&](int status) { final_status = status; });
    loop.run_ready_callbacks();
    loop.bridge.reset();
    CHECK_EQ(final_status, EVO_ECANCELED);
    CHECK_EQ(destroy_count, 4);
}

TEST(a_coroutine_keeps_its_context_across_a_future_that_has_another)
{
    coroutine_fixture loop;
    evo_chain_config config{}, other_config{};
    config.label = "outer";
    config.context = &loop;
    other_config.label = "other";
    auto coroutine = [&]() -> evo::task<> {
        co_await evo::begin_chain(loop.bridge.get(), other_config);
        CHECK(evo_get_chain_context() == &loop);
        auto label = co_await loop.submit_task([] { return std::string(evo_get_chain_label()); });
        CHECK(label == "outer");
    };
    CHECK_EQ(loop.run_chain(loop.spawn_task(coroutine, config)), 0);
}

TEST(a_coroutine_waits_for_capacity_and_finishes_during_a_drain)
{
    coroutine_fixture loop;
    evo_pool_config pool_config{};
    pool_config.core_threads = pool_config.max_threads = 1;
    pool_config.queue_capacity = EVO_QUEUE_NONE;
    loop.pool = evo::make_pool(pool_config);
    gate task_gate = GATE_CLOSED;
    CHECK_EQ(evo_execute(loop.pool.get(), run_gated_task, &task_gate), 0);
    CHECK_EQ(loop.run_task(double_on_pool(loop, 1)), EVO_EFULL);

    evo_chain_config config{};
    config.wait_for_capacity = true;
    auto future = loop.spawn_task(
        [&]() -> evo::task<> {
            for (int i = 0; i < 3; i++) {
                co_await double_on_pool(loop, i);
                co_await loop.make_c_future(0);
            }
        },
        config);
    loop.run_ready_callbacks();
    CHECK_EQ(evo_pool_shutdown_async(loop.bridge.get(), loop.pool.get(), EVO_FOREVER, EVO_FOREVER,
                                     nullptr, nullptr),
             0);
    gate_open(&task_gate);
    CHECK_EQ(loop.run_chain(std::move(future)), 0);
}

TEST(progress_of_every_awaited_task_reaches_the_chain)
{
    coroutine_fixture loop;
    std::vector<uint64_t> reports;
    auto future = loop.spawn_task([&]() -> evo::task<> {
        for (uint64_t i = 1; i <= 3; i++)
            co_await loop.submit_task([i](evo_task *task) { evo_task_progress(task, i); });
    });
    evo_on_progress(
        future.get(),
        [](uint64_t progress, void *arg) {
            static_cast<decltype(reports) *>(arg)->push_back(progress);
        },
        &reports);
    CHECK_EQ(loop.run_chain(std::move(future)), 0);
    CHECK((reports == std::vector<uint64_t>{1, 2, 3}));
}

TEST(each_iteration_releases_its_lambda_under_a_timeout)
{
    coroutine_fixture loop;
    int destroy_count = 0;
    auto coroutine = [&]() -> evo::task<> {
        for (int i = 1; i <= 1000; i++) {
            auto future = loop.submit_task([tracker = make_destruction_tracker(destroy_count)] {});
            co_await std::move(future);
            REQUIRE(destroy_count == i);
        }
    };
    CHECK_EQ(loop.run_chain(loop.spawn_task(coroutine).timeout(1h)), 0);
}

TEST(a_timeout_stops_a_coroutine_that_awaits_only_ready_futures)
{
    coroutine_fixture loop;
    auto coroutine = [&]() -> evo::task<> {
        for (;;)
            co_await loop.make_c_future(0);
    };
    CHECK_EQ(loop.run_chain(loop.spawn_task(coroutine).timeout(1ms)), EVO_ETIMEDOUT);
}

TEST(repeated_and_nested_tasks_use_constant_stack)
{
    constexpr int TASK_COUNT = 100000;
    coroutine_fixture loop;
    auto coroutine = [&]() -> evo::task<> {
        int sum = 0;
        for (int i = 0; i < TASK_COUNT; i++)
            sum += co_await return_immediately(1);
        sum += co_await await_recursively(loop, TASK_COUNT, false);
        CHECK_EQ(sum, 2 * TASK_COUNT);
    };
    CHECK_EQ(loop.run_task(coroutine), 0);
    CHECK_EQ(
        loop.run_chain(loop.spawn_task(await_recursively(loop, TASK_COUNT, true)).timeout(0ms)),
        EVO_ETIMEDOUT);
}

TEST(combinators_accept_tasks)
{
    coroutine_fixture loop;
    evo_bridge *bridge = loop.bridge.get();
    int sum = 0;
    auto add_index = [&](size_t index) -> evo::task<> {
        int doubled = co_await double_on_pool(loop, static_cast<int>(index));
        sum += doubled;
    };
    auto coroutine = [&]() -> evo::task<> {
        auto [first, second] =
            co_await evo::all(bridge, double_on_pool(loop, 1), evo::make_ready_future(bridge, 5));
        int winner =
            co_await evo::race(bridge, await_recursively(loop, 2, true), return_immediately(7));
        int retried = co_await evo::retry(bridge, [&] { return double_on_pool(loop, 4); });
        co_await evo::for_each(bridge, 10, 3, add_index);
        CHECK(first == 2 && second == 5 && winner == 7 && retried == 8 && sum == 90);
    };
    CHECK_EQ(loop.run_task(coroutine), 0);
}
