// coroutine.hpp is included to show that it compiles as C++17.
#include "cxx/loop_fixture.hpp"

#include <evoffload/coroutine.hpp>

namespace
{

evo::future<int> make_failed_future(loop_fixture &loop, int status)
{
    return {loop.bridge.get(), evo_ready(loop.bridge.get(), status, nullptr, nullptr)};
}

evo::future<int> make_pending_future(loop_fixture &loop)
{
    return evo::make_ready_future(loop.bridge.get(), 0).delay(1h);
}

template <class T> T get_chain_value(loop_fixture &loop, evo::future<T> future)
{
    T actual{};
    CHECK_EQ(
        loop.run_chain(std::move(future).then_loop([&](T value) { actual = std::move(value); })),
        0);
    return actual;
}

} // namespace

TEST(a_promise_passes_a_move_only_value_from_another_thread)
{
    loop_fixture loop;
    auto [promise, future] = evo::make_promise<std::unique_ptr<int>>(loop.bridge.get());
    std::thread producer([owned_promise = std::move(promise)]() mutable {
        CHECK(owned_promise.set_value(std::make_unique<int>(7)));
    });
    CHECK_EQ(*get_chain_value(loop, std::move(future)), 7);
    producer.join();
}

TEST(a_promise_reports_errors_and_destruction)
{
    loop_fixture loop;
    auto [promise, future] = evo::make_promise<void>(loop.bridge.get());
    int rejected_count = 0;
    for (int status : {0, -EIO, -EIO}) {
        try {
            promise.set_error(status);
        } catch (const std::logic_error &) {
            rejected_count++;
        }
    }
    CHECK_EQ(rejected_count, 2);
    CHECK_EQ(loop.run_chain(std::move(future)), -EIO);
    auto dropped_future = evo::make_promise<int>(loop.bridge.get()).second;
    CHECK_EQ(loop.run_chain(std::move(dropped_future)), EVO_EDROPPED);
}

TEST(cancelling_a_promise_calls_on_cancel)
{
    loop_fixture loop;
    int cancel_count = 0;
    auto [promise, future] =
        evo::make_promise<std::string>(loop.bridge.get(), [&] { cancel_count++; });
    evo_cancel(future.get());
    CHECK_EQ(loop.run_chain(std::move(future)), EVO_ECANCELED);
    CHECK_EQ(cancel_count, 1);
    CHECK(!promise.set_value("late"));
}

TEST(all_gives_a_tuple_or_a_vector_in_argument_order)
{
    loop_fixture loop;
    evo_bridge *bridge = loop.bridge.get();
    auto [number, empty, text] = get_chain_value(
        loop, evo::all(bridge, loop.submit_task([] { return std::make_unique<int>(1); }),
                       loop.submit_task([] {}), evo::make_ready_future(bridge, std::string("a"))));
    CHECK(*number == 1 && empty == std::monostate() && text == "a");

    std::vector<evo::future<int>> futures;
    futures.reserve(3);
    for (int i = 0; i < 3; i++)
        futures.push_back(loop.submit_task([i] { return i; }));
    CHECK((get_chain_value(loop, evo::all(bridge, std::move(futures))) == std::vector{0, 1, 2}));
    CHECK_EQ(loop.run_chain(evo::all(bridge, std::vector<evo::future<void>>())), 0);
    CHECK_EQ(
        loop.run_chain(evo::all(bridge, make_pending_future(loop), make_failed_future(loop, -EIO))),
        -EIO);
}

TEST(all_settled_gives_each_status_and_value)
{
    loop_fixture loop;
    std::vector<evo::future<int>> futures;
    futures.push_back(make_failed_future(loop, -EIO));
    futures.push_back(loop.submit_task([] { return 5; }));
    auto results = get_chain_value(loop, evo::all_settled(loop.bridge.get(), std::move(futures)));
    REQUIRE(results.size() == 2);
    CHECK(!results[0] && results[1]);
    CHECK_EQ(get_thrown_status([&] { return *results[0]; }), -EIO);
    CHECK_EQ(*results[1], 5);
}

TEST(any_skips_failures_and_race_does_not)
{
    loop_fixture loop;
    evo_bridge *bridge = loop.bridge.get();
    CHECK_EQ(get_chain_value(loop, evo::any(bridge, make_failed_future(loop, -EIO),
                                            make_pending_future(loop),
                                            loop.submit_task([] { return 3; }))),
             3);
    CHECK_EQ(loop.run_chain(
                 evo::race(bridge, make_pending_future(loop), make_failed_future(loop, -EIO))),
             -EIO);
    CHECK_EQ(loop.run_chain(evo::any(bridge, std::vector<evo::future<int>>())), EVO_EEMPTY);
    CHECK_EQ(loop.run_chain(evo::race(bridge, std::vector<evo::future<int>>())), EVO_EEMPTY);
}

TEST(retry_repeats_an_attempt_that_throws)
{
    loop_fixture loop;
    int attempt_count = 0;
    evo_retry_config config{};
    config.backoff_ms = 1;
    auto attempt = [&] {
        if (++attempt_count == 1)
            throw evo::error(-EAGAIN);
        return loop.submit_task([&] { return attempt_count == 2 ? throw evo::error(-EIO) : 9; });
    };
    CHECK_EQ(get_chain_value(loop, evo::retry(loop.bridge.get(), attempt, config)), 9);
    CHECK_EQ(attempt_count, 3);
}

TEST(for_each_starts_each_index_and_destroys_its_lambda)
{
    loop_fixture loop;
    int destroy_count = 0;
    std::vector<int> run_counts(20);
    auto start = [&, tracker = make_destruction_tracker(destroy_count)](size_t index) {
        return loop.submit_task([&run_counts, index] { run_counts[index]++; });
    };
    CHECK_EQ(loop.run_chain(evo::for_each(loop.bridge.get(), 20, 3, std::move(start))), 0);
    CHECK(run_counts == std::vector<int>(20, 1));
    CHECK_EQ(destroy_count, 1);
}
