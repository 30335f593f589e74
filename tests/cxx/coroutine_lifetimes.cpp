// What a coroutine's frame, and the futures and values in it, outlive.
#include "cxx/coroutine_fixture.hpp"

namespace
{

enum class stop_method { cancel, close_scope, free_bridge };

// Stops a chain `delay_count` messages after its coroutine has reached a given checkpoint.
struct stop_fixture : coroutine_fixture {
    void stop_after_messages(int delay_count)
    {
        if (delay_count > 0) {
            evo::post(bridge.get(), [=, this] { stop_after_messages(delay_count - 1); });
            return;
        }
        if (final_count > 0)
            return;
        is_stopped = true;
        if (method == stop_method::cancel)
            evo_cancel(chain);
        else if (method == stop_method::close_scope)
            scope.reset();
        else
            evo_bridge_free(bridge.release());
    }

    // Called before each co_await of a future.
    void pass_checkpoint()
    {
        CHECK(!is_stopped);
        if (checkpoint_count++ == stop_checkpoint)
            stop_after_messages(stop_delay_count);
    }

    evo::scope scope = evo::make_scope(bridge.get());
    evo_future *chain = nullptr;
    stop_method method = stop_method::cancel;
    int stop_checkpoint = 0, stop_delay_count = 0, checkpoint_count = 0, final_count = 0;
    bool is_stopped = false;
    int object_count = 0;
};

// Counts itself in `object_count`, and checks that every copy of `reference` is destroyed first.
struct referenced_object {
    explicit referenced_object(stop_fixture &fixture) : loop(fixture)
    {
        loop.object_count++;
    }

    referenced_object(const referenced_object &) = delete;

    ~referenced_object()
    {
        CHECK_EQ(reference.use_count(), 1);
        loop.object_count--;
    }

    stop_fixture &loop;
    std::shared_ptr<int> reference = std::make_shared<int>();
};

evo::task<> await_each_kind(stop_fixture &loop, int depth)
{
    evo_bridge *bridge = loop.bridge.get();
    referenced_object local(loop);
    loop.pass_checkpoint();
    auto value = co_await evo::submit(bridge, loop.pool.get(), [&] { return local.reference; });
    loop.pass_checkpoint();
    auto ready_future = evo::make_ready_future(bridge, local.reference);
    co_await std::move(ready_future);
    loop.pass_checkpoint();
    auto failure = co_await evo::get_result(evo_ready(bridge, -EIO, nullptr, nullptr));
    CHECK_EQ(failure.status(), -EIO);
    loop.pass_checkpoint();
    auto start_failure = co_await evo::get_result(evo_no_future(-ENOSPC));
    CHECK_EQ(start_failure.status(), -ENOSPC);
    loop.pass_checkpoint();
    auto delayed_future = evo::make_ready_future(bridge, local.reference).delay(0ms).timeout(1h);
    co_await std::move(delayed_future);
    if (depth == 0)
        co_return;
    co_await await_each_kind(loop, depth - 1);
    co_await evo::spawn(bridge, await_each_kind(loop, depth - 1));
}

// Returns false if the coroutine has no checkpoint number `checkpoint`.
bool check_stop(stop_method method, int checkpoint, int delay_count)
{
    stop_fixture loop;
    loop.method = method;
    loop.stop_checkpoint = checkpoint;
    loop.stop_delay_count = delay_count;
    auto future = loop.spawn_task(await_each_kind(loop, 1)).in_scope(loop.scope.get());
    loop.chain = future.get();
    std::move(future).finally([&](int status) {
        loop.final_count++;
        CHECK_EQ(loop.object_count, 0);
        CHECK(status == 0 || (loop.is_stopped && status < 0));
    });
    loop.run_loop();
    CHECK_EQ(loop.final_count, 1);
    if (method == stop_method::free_bridge && loop.is_stopped)
        (void)loop.scope.release();
    return checkpoint < loop.checkpoint_count;
}

} // namespace

TEST(a_coroutine_may_be_stopped_at_any_suspension_point)
{
    for (auto method : {stop_method::cancel, stop_method::close_scope, stop_method::free_bridge})
        for (int delay_count = 0; delay_count < 4; delay_count++)
            for (int checkpoint = 0; check_stop(method, checkpoint, delay_count);)
                checkpoint++;
}

TEST(freeing_the_bridge_destroys_the_handles_in_a_frame_and_logs_nothing)
{
    coroutine_fixture loop;
    evo_bridge *bridge = loop.bridge.get();
    int destroy_count = 0, final_status = STATUS_PENDING;
    auto coroutine = [&]() -> evo::task<> {
        evo::pool pool = evo::make_pool();
        evo::scope scope = evo::make_scope(bridge);
        auto [promise, future] = evo::make_promise<int>(bridge);
        auto pending_future =
            evo::submit(bridge, pool.get(),
                        [tracker = make_destruction_tracker(destroy_count)](evo_task *task) {
                            evo_task_sleep(task, EVO_FOREVER);
                        })
                .in_scope(scope.get());
        co_await std::move(future);
        CHECK(false);
    };
    loop.spawn_task(coroutine).finally([&](int status) { final_status = status; });
    loop.run_ready_callbacks();
    loop.bridge.reset();
    CHECK(final_status == EVO_ECANCELED && destroy_count == 1);
    CHECK(loop.log.empty());
}

TEST(the_result_of_a_failed_typed_future_has_no_value_of_an_earlier_stage)
{
    coroutine_fixture loop;
    auto coroutine = [&]() -> evo::task<> {
        auto future =
            evo::make_ready_future(loop.bridge.get(), 'a').then_loop([](char) -> std::string {
                throw evo::error(-EIO);
            });
        auto result = co_await evo::get_result(std::move(future));
        CHECK(result.status() == -EIO && result.get() == nullptr);
    };
    CHECK_EQ(loop.run_task(coroutine), 0);
}

TEST(a_result_that_is_never_awaited_seals_its_future)
{
    coroutine_fixture loop;
    int destroy_count = 0;
    (void)evo::get_result(loop.submit_task(
        [tracker = make_destruction_tracker(destroy_count)] { throw evo::error(EVO_EEMPTY); }));
    loop.run_loop();
    CHECK(loop.has_logged(evo_strerror(EVO_EEMPTY)) && destroy_count == 1);
}

TEST(a_future_of_another_bridge_fails_at_the_co_await_and_still_ends)
{
    coroutine_fixture loop, other_loop;
    int destroy_count = 0;
    auto coroutine = [&]() -> evo::task<> {
        auto future =
            other_loop.submit_task([tracker = make_destruction_tracker(destroy_count)] {});
        co_await std::move(future);
    };
    CHECK_EQ(loop.run_task(coroutine), -EINVAL);
    CHECK_EQ(destroy_count, 0);
    other_loop.run_loop();
    CHECK_EQ(destroy_count, 1);
    other_loop.bridge.reset();
    CHECK(other_loop.has_logged("belongs to bridge") && !other_loop.has_logged("never sealed"));
}

TEST(a_timeout_stops_a_coroutine_whose_futures_all_fail_to_start)
{
    constexpr int MAX_ITERATION_COUNT = 1000000;
    coroutine_fixture loop;
    auto coroutine = [&]() -> evo::task<> {
        for (int i = 0; i < MAX_ITERATION_COUNT; i++)
            (void)co_await evo::get_result(evo_no_future(-EMFILE));
    };
    CHECK_EQ(loop.run_chain(loop.spawn_task(coroutine).timeout(0ms)), EVO_ETIMEDOUT);
}

TEST(an_awaited_lambda_outlives_the_coroutine_until_its_timed_out_work_has_returned)
{
    for (bool uses_c_timeout : {false, true}) {
        coroutine_fixture loop;
        gate task_gate = GATE_CLOSED;
        int destroy_count = 0;
        auto coroutine = [&]() -> evo::task<> {
            auto future =
                loop.submit_task([&task_gate, tracker = make_destruction_tracker(destroy_count)] {
                    gate_pass(&task_gate);
                });
            gate_await_arrivals(&task_gate, 1);
            if (uses_c_timeout)
                evo_timeout(future.get(), 0);
            else
                future = std::move(future).timeout(0ms);
            co_await std::move(future);
        };
        auto chain = loop.spawn_task(coroutine).recover_loop([&](int status) {
            CHECK(status == EVO_ETIMEDOUT && destroy_count == 0);
            gate_open(&task_gate);
        });
        CHECK_EQ(loop.run_chain(std::move(chain)), 0);
        CHECK_EQ(destroy_count, 1);
    }
}

TEST(the_destructors_of_a_cancelled_coroutine_have_its_context)
{
    coroutine_fixture loop;
    evo_chain_config config{};
    config.label = "request";
    std::string label;
    auto record_label = [](std::string *output) { *output = evo_get_chain_label(); };
    auto coroutine = [&]() -> evo::task<> {
        std::unique_ptr<std::string, decltype(record_label)> recorder(&label, record_label);
        co_await loop.start_long_delay();
    };
    auto future = loop.spawn_task(coroutine, config);
    loop.run_ready_callbacks();
    evo_cancel(future.get());
    CHECK_EQ(loop.run_chain(std::move(future)), EVO_ECANCELED);
    CHECK(label == "request");
}
