// The fixture of the coroutine tests.
#ifndef TESTS_CXX_COROUTINE_FIXTURE_HPP
#define TESTS_CXX_COROUTINE_FIXTURE_HPP

#include "cxx/loop_fixture.hpp"

#include <evoffload/coroutine.hpp>

// Appends `name` to `events` when it is destroyed.
struct destruction_recorder {
    destruction_recorder(std::string &event_log, char event) : events(event_log), name(event)
    {
    }

    destruction_recorder(const destruction_recorder &) = delete;

    ~destruction_recorder()
    {
        events += name;
    }

    std::string &events;
    char name;
};

struct coroutine_fixture : loop_fixture {
    template <class Source> auto spawn_task(Source source, const evo_chain_config &config = {})
    {
        return evo::spawn(bridge.get(), std::move(source), config);
    }

    template <class Source> int run_task(Source source)
    {
        return run_chain(spawn_task(std::move(source)));
    }

    evo_future *make_c_future(int status) const
    {
        return evo_ready(bridge.get(), status, nullptr, nullptr);
    }

    evo::future<void> start_long_delay() const
    {
        return evo::begin_chain(bridge.get()).delay(1h);
    }

    void run_ready_callbacks() const
    {
        CHECK(event_base_loop(base.get(), EVLOOP_NONBLOCK) >= 0);
    }
};

#endif
