#include "cxx/loop_fixture.hpp"

#include <future>
#include <ios>
#include <vector>

TEST(typed_values_pass_from_stage_to_stage)
{
    loop_fixture loop;
    std::string actual;
    auto chain = loop.submit_task([] { return std::make_unique<int>(-3); })
                     .then_pool(loop.pool.get(),
                                [](evo_task *task, std::unique_ptr<int> number) {
                                    CHECK(!evo_on_loop_thread() && !evo_task_cancelled(task));
                                    return *number;
                                })
                     .delay(1ms)
                     .then_loop([](auto number) { return std::to_string(number); })
                     .then_loop([](std::string &text) { return text += "!"; })
                     .then_loop([&](const std::string &text) { actual = text; });
    CHECK_EQ(loop.run_chain(std::move(chain)), 0);
    CHECK(actual == "-3!");
}

TEST(consecutive_pool_stages_run_without_the_loop)
{
    loop_fixture loop;
    std::promise<int> second_stage_input;
    auto chain = loop.submit_task([] { return 1; }).then_pool(loop.pool.get(), [&](int value) {
        second_stage_input.set_value(value);
    });
    CHECK_EQ(second_stage_input.get_future().get(), 1);
    CHECK_EQ(loop.run_chain(std::move(chain)), 0);
}

TEST(lambdas_are_destroyed_on_the_loop_whether_they_ran_or_were_skipped)
{
    loop_fixture loop;
    int destroy_count = 0;
    loop.submit_task(
            [tracker = make_destruction_tracker(destroy_count)] { throw evo::error(-EIO); })
        .then_pool(loop.pool.get(),
                   [tracker = make_destruction_tracker(destroy_count)] { CHECK(false); })
        .then_loop([tracker = make_destruction_tracker(destroy_count)] { CHECK(false); })
        .recover_pool(loop.pool.get(), [tracker = make_destruction_tracker(destroy_count)](
                                           int status) { CHECK_EQ(status, -EIO); })
        .recover_loop([tracker = make_destruction_tracker(destroy_count)](int) { CHECK(false); })
        .finally([&, tracker = make_destruction_tracker(destroy_count)](int status) {
            CHECK(!status && !destroy_count);
        });
    loop.run_loop();
    CHECK_EQ(destroy_count, 6);
}

TEST(exceptions_become_statuses)
{
    loop_fixture loop;
    auto get_status_for = [&](auto exception) {
        // NOLINTNEXTLINE(cert-err09-cpp,cert-err61-cpp): the test throws each argument unchanged.
        return loop.run_chain(loop.submit_task([&] { throw exception; }));
    };
    CHECK_EQ(get_status_for(evo::error(EVO_ECANCELED)), EVO_ECANCELED);
    CHECK_EQ(get_status_for(std::bad_alloc()), -ENOMEM);
    CHECK_EQ(get_status_for(std::system_error(ENOENT, std::system_category())), -ENOENT);
    CHECK(loop.log.empty());
    CHECK_EQ(get_status_for(std::system_error(std::io_errc::stream)), EVO_EEXCEPTION);
    CHECK_EQ(get_status_for(evo::error(ENOENT)), EVO_EEXCEPTION);
    CHECK_EQ(get_status_for(7), EVO_EEXCEPTION);
    CHECK_EQ(get_status_for(std::runtime_error("100%s wrong")), EVO_EEXCEPTION);
    CHECK(loop.has_logged("100%s wrong"));
}

TEST(an_exception_from_a_final_or_posted_callback_is_logged)
{
    loop_fixture loop;
    int destroy_count = 0;
    loop.submit_task([] {}).finally(
        [tracker = make_destruction_tracker(destroy_count)](int) { throw evo::error(EVO_EFULL); });
    auto callback = [tracker = make_destruction_tracker(destroy_count)] {
        throw std::runtime_error("posted");
    };
    std::thread([&] { evo::post(loop.bridge.get(), std::move(callback)); }).join();
    loop.run_loop();
    CHECK(loop.has_logged(evo_strerror(EVO_EFULL)) && loop.has_logged("posted"));
    CHECK_EQ(destroy_count, 2);
}

TEST(a_lambda_outlives_a_timeout_until_its_work_has_returned)
{
    for (bool is_composed : {false, true}) {
        loop_fixture loop;
        int destroy_count = 0;
        std::string actual;
        std::promise<void> started;
        std::promise<void> gate;
        auto blocked_future =
            loop.submit_task([&, tracker = make_destruction_tracker(destroy_count)] {
                    started.set_value();
                    gate.get_future().wait();
                    CHECK_EQ(*tracker, 0);
                    return std::string(100, 'x');
                })
                .timeout(-1ms);
        started.get_future().wait();
        if (is_composed)
            blocked_future = loop.submit_task([] {}).then_loop(
                [inner = std::move(blocked_future)]() mutable { return std::move(inner); });
        auto chain = std::move(blocked_future)
                         .recover_loop([&](int status) {
                             CHECK(status == EVO_ETIMEDOUT && !destroy_count);
                             gate.set_value();
                             return "late";
                         })
                         .then_loop([&](std::string text) { actual = std::move(text); });
        CHECK_EQ(loop.run_chain(std::move(chain)), 0);
        CHECK(actual == "late" && destroy_count == 1);
    }
}

TEST(a_destroyed_future_continues_and_its_failure_is_reported)
{
    loop_fixture loop;
    int destroy_count = 0;
    loop.submit_task([] { return 1; })
        .then_loop([tracker = make_destruction_tracker(destroy_count)](int) {
            throw evo::error(EVO_EEMPTY);
        });
    loop.run_loop();
    CHECK(destroy_count == 1 && loop.has_logged(evo_strerror(EVO_EEMPTY)));
}

TEST(destroying_a_scope_or_a_bridge_cancels_chains_and_destroys_their_lambdas)
{
    for (bool frees_bridge : {false, true}) {
        loop_fixture loop;
        int destroy_count = 0;
        int final_status = STATUS_PENDING;
        evo::scope scope = evo::make_scope(loop.bridge.get());
        auto chain =
            loop.submit_task([tracker = make_destruction_tracker(destroy_count)](evo_task *task) {
                    evo::check(evo_task_sleep(task, EVO_FOREVER));
                })
                .then_loop([tracker = make_destruction_tracker(destroy_count)] { CHECK(false); });
        if (!frees_bridge)
            chain = std::move(chain).in_scope(scope.get());
        std::move(chain).finally([&](int status) { final_status = status; });
        scope.reset();
        if (frees_bridge)
            loop.bridge.reset();
        loop.run_loop();
        CHECK(final_status == EVO_ECANCELED && destroy_count == 2);
    }
}

TEST(a_future_dropped_while_its_bridge_is_freed_keeps_its_lambda_for_running_work)
{
    loop_fixture loop;
    int destroy_count = 0;
    std::promise<void> started;
    std::promise<void> gate;
    auto blocked_future = loop.submit_task([&, tracker = make_destruction_tracker(destroy_count)] {
        started.set_value();
        gate.get_future().wait();
    });
    started.get_future().wait();
    evo::post(loop.bridge.get(), [&] {
        CHECK(std::move(blocked_future).release() == nullptr && errno == -EVO_ESHUTDOWN);
        CHECK_EQ(destroy_count, 0);
        gate.set_value();
    });
    loop.bridge.reset();
    CHECK_EQ(destroy_count, 1);
}

TEST(chains_convert_to_and_from_c_futures)
{
    loop_fixture loop;
    int destroy_count = 0;
    int sum = 0;
    std::vector<evo_future *> inputs;
    for (int i = 1; i <= 3; i++)
        inputs.push_back(
            loop.submit_task([i, tracker = make_destruction_tracker(destroy_count)] { return i; })
                .release());
    evo::future<evo_results> all_future(loop.bridge.get(),
                                        evo_all(loop.bridge.get(), inputs.data(), inputs.size()));
    auto chain = std::move(all_future).then_loop([&](evo_results &results) {
        for (size_t i = 0; i < evo_results_count(&results); i++)
            sum += *static_cast<int *>(evo_results_value(&results, i));
    });
    CHECK_EQ(loop.run_chain(std::move(chain)), 0);
    CHECK(sum == 6 && destroy_count == 3);

    evo::future<int> valueless_future(loop.bridge.get(),
                                      evo_ready(loop.bridge.get(), 0, nullptr, nullptr));
    CHECK_EQ(loop.run_chain(std::move(valueless_future).then_loop([](int) { CHECK(false); })),
             EVO_EEXCEPTION);
    CHECK(loop.has_logged("no value"));
}

TEST(a_task_past_its_queue_deadline_is_dropped_and_its_lambda_is_destroyed)
{
    loop_fixture loop;
    int destroy_count = 0;
    evo_pool_config config = evo_preset_single("one");
    loop.pool = evo::make_pool(config);
    std::promise<void> gate;
    loop.submit_task([&] { gate.get_future().wait(); });
    auto expired_future =
        loop.submit_task([tracker = make_destruction_tracker(destroy_count)] { CHECK(false); })
            .queue_deadline(0ms);
    std::move(expired_future).finally([&](int status) {
        CHECK_EQ(status, EVO_ETIMEDOUT);
        gate.set_value();
    });
    loop.run_loop();
    CHECK_EQ(destroy_count, 1);
}

TEST(pool_destroyed_on_the_loop_finishes_its_work_and_stops_its_worker)
{
    loop_fixture loop;
    static std::promise<void> worker_exited;
    evo_pool_config config = evo_preset_single("released");
    config.worker_exit = [](void *, void *) { worker_exited.set_value(); };
    std::future<void> exit_future = worker_exited.get_future();
    loop.pool = evo::make_pool(config);
    std::promise<void> gate;
    auto result = loop.submit_task([&] { gate.get_future().wait(); });
    loop.pool.reset();
    gate.set_value();
    CHECK_EQ(loop.run_chain(std::move(result)), 0);
    CHECK(exit_future.wait_for(30s) == std::future_status::ready);
    CHECK(loop.log.empty());
}

TEST(a_call_that_cannot_start_throws_and_destroys_its_lambda)
{
    loop_fixture loop;
    int destroy_count = 0;
    evo_pool_config config{};
    config.core_threads = -1;
    CHECK_EQ(get_thrown_status([&] { loop.pool = evo::make_pool(config); }), -EINVAL);
    CHECK_EQ(get_thrown_status([&] {
                 evo::submit(loop.bridge.get(), nullptr,
                             [tracker = make_destruction_tracker(destroy_count)] {});
             }),
             -EINVAL);
    CHECK_EQ(get_thrown_status([&] {
                 evo::post(nullptr, [tracker = make_destruction_tracker(destroy_count)] {});
             }),
             -EINVAL);
    CHECK_EQ(destroy_count, 2);
}

TEST(a_long_chain_is_destroyed_without_recursion)
{
    constexpr int STAGE_COUNT = 200000;
    loop_fixture loop;
    int actual = 0;
    evo::future<int> chain = loop.submit_task([] { return 0; });
    for (int i = 0; i < STAGE_COUNT; i++)
        chain = std::move(chain).then_loop([](int count) { return count + 1; });
    CHECK_EQ(loop.run_chain(std::move(chain).then_loop([&](int count) { actual = count; })), 0);
    CHECK_EQ(actual, STAGE_COUNT);
}

TEST(begin_chain_gives_its_label_to_the_futures_that_a_stage_returns)
{
    loop_fixture loop;
    std::string label;
    evo_chain_config config{};
    config.label = "login";
    auto chain = evo::begin_chain(loop.bridge.get(), config).then_loop([&] {
        return loop.submit_task([&] { label = evo_get_chain_label(); });
    });
    CHECK_EQ(loop.run_chain(std::move(chain)), 0);
    CHECK(label == "login");
    CHECK_EQ(get_thrown_status([] { (void)evo::begin_chain(nullptr); }), -EINVAL);
}
