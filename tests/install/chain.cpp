#include <cstdio>
#include <event2/event.h>
#include <evoffload/evoffload.hpp>

int main()
try {
    std::unique_ptr<event_base, void (*)(event_base *)> base(event_base_new(), event_base_free);
    evo::pool pool = evo::make_pool();
    evo::bridge bridge = evo::make_bridge(base.get());
    evo::submit(bridge.get(), pool.get(), [] { return 42; }).then_loop([](int result) {
        std::printf("%d\n", result);
    });
    return event_base_dispatch(base.get()) < 0;
} catch (const evo::error &error) {
    std::puts(error.what());
    return 1;
}
