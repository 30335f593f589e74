#include <cstdio>
#include <event2/event.h>
#include <evoffload/coroutine.hpp>

static evo::task<> print_result(evo_bridge *bridge, evo_pool *pool)
{
    int result = co_await evo::submit(bridge, pool, [] { return 42; });
    std::printf("%d\n", result);
}

int main()
try {
    std::unique_ptr<event_base, void (*)(event_base *)> base(event_base_new(), event_base_free);
    evo::pool pool = evo::make_pool();
    evo::bridge bridge = evo::make_bridge(base.get());
    evo::spawn(bridge.get(), print_result(bridge.get(), pool.get()));
    return event_base_dispatch(base.get()) < 0;
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}
