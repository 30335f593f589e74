// The fixture and the helper functions of the C++ tests.
#ifndef TESTS_CXX_LOOP_FIXTURE_HPP
#define TESTS_CXX_LOOP_FIXTURE_HPP

#include <event2/event.h>
#include <evoffload/evoffload.hpp>
#include <string>
#include <thread>

extern "C" {
#define _Noreturn [[noreturn]]
#include "support/gate.h"
#include "support/harness.h"
#undef _Noreturn
}

using namespace std::chrono_literals;

constexpr int STATUS_PENDING = 12345;

struct loop_fixture {
    loop_fixture()
    {
        evo_set_log([](const char *line, void *text) { *static_cast<std::string *>(text) += line; },
                    &log);
    }

    ~loop_fixture()
    {
        evo_set_log(nullptr, nullptr);
    }

    template <class Function> auto submit_task(Function work)
    {
        return evo::submit(bridge.get(), pool.get(), std::move(work));
    }

    void run_loop()
    {
        CHECK(event_base_dispatch(base.get()) >= 0);
    }

    template <class T> int run_chain(evo::future<T> future)
    {
        int final_status = STATUS_PENDING;
        std::move(future).finally([&](int status) { final_status = status; });
        run_loop();
        return final_status;
    }

    bool has_logged(const char *text) const
    {
        return log.find(text) != std::string::npos;
    }

    std::string log;
    std::unique_ptr<event_base, void (*)(event_base *)> base{event_base_new(), event_base_free};
    evo::pool pool = evo::make_pool();
    evo::bridge bridge = evo::make_bridge(base.get());
};

// Returns a move-only object for a lambda to capture. Its destructor increments `destroy_count`
// and checks that it runs on the thread that created the object.
inline auto make_destruction_tracker(int &destroy_count)
{
    auto count_destruction = [creator_thread = std::this_thread::get_id()](int *counter) {
        CHECK(std::this_thread::get_id() == creator_thread);
        ++*counter;
    };
    return std::unique_ptr<int, decltype(count_destruction)>(&destroy_count, count_destruction);
}

template <class Body> int get_thrown_status(Body body)
{
    try {
        body();
    } catch (const evo::error &error) {
        return error.status();
    }
    return 0;
}

#endif
