// Compares a coroutine with the same chain in C. A request is STEP_COUNT pool tasks in sequence,
// with a decision on the loop after each. Prints a Markdown table.
//
// usage: bench/coroutine [SECONDS_PER_TRIAL [RUN_COUNT]]
#include <cstdio>
#include <cstdlib>
#include <event2/event.h>
#include <evoffload/coroutine.hpp>
#include <vector>

extern "C" {
#include "harness/base.h"
}

namespace
{

constexpr int STEP_COUNT = 3, THREAD_COUNT = 4, REQUESTS_PER_CLOCK_READ = 64;

struct trial;

struct request {
    trial *owner;
    int step_count;
};

struct trial {
    evo_bridge *bridge;
    evo_pool *pool;
    int64_t compute_ns, end_ns;
    void (*start_request)(request *);
    long completed_count = 0;
    bool is_stopping = false;
};

void run_step(request *current)
{
    if (int64_t compute_ns = current->owner->compute_ns)
        for (int64_t end_ns = get_time_ns() + compute_ns; get_time_ns() < end_ns;)
            ;
    current->step_count++;
}

void on_request_done(int status, void *arg)
{
    auto *current = static_cast<request *>(arg);
    trial *owner = current->owner;
    if (status < 0 || current->step_count != STEP_COUNT)
        exit_with_error("a request ran %d steps: %s", current->step_count, evo_strerror(status));
    current->step_count = 0;
    if (++owner->completed_count % REQUESTS_PER_CLOCK_READ == 0)
        owner->is_stopping = get_time_ns() >= owner->end_ns;
    if (!owner->is_stopping)
        owner->start_request(current);
}

int run_c_step(evo_task *, void *arg)
{
    run_step(static_cast<request *>(arg));
    return 0;
}

int continue_c_chain(evo_task *task, void *arg);

evo_future *submit_c_step(request *current)
{
    trial *owner = current->owner;
    return evo_then_loop(evo_submit(owner->bridge, owner->pool, run_c_step, current),
                         continue_c_chain, current);
}

int continue_c_chain(evo_task *task, void *arg)
{
    auto *current = static_cast<request *>(arg);
    return current->step_count < STEP_COUNT ? evo_compose(task, submit_c_step(current)) : 0;
}

void start_c_chain(request *current)
{
    evo::check(evo_finally(submit_c_step(current), on_request_done, current));
}

evo::task<> run_steps(request *current)
{
    trial *owner = current->owner;
    while (current->step_count < STEP_COUNT)
        co_await evo::submit(owner->bridge, owner->pool, [current] { run_step(current); });
}

void start_coroutine(request *current)
{
    evo::spawn(current->owner->bridge, run_steps(current)).finally([current](int status) {
        on_request_done(status, current);
    });
}

// Returns the number of requests completed per second.
double run_trial(void (*start_request)(request *), int in_flight_count, int compute_us,
                 double duration_seconds)
{
    std::unique_ptr<event_base, void (*)(event_base *)> base(event_base_new(), event_base_free);
    evo_pool_config config{};
    config.core_threads = THREAD_COUNT;
    evo::pool pool = evo::make_pool(config);
    evo::bridge bridge = evo::make_bridge(base.get());
    int64_t start_ns = get_time_ns();
    trial state{bridge.get(), pool.get(), int64_t{compute_us} * NS_PER_US,
                start_ns + static_cast<int64_t>(duration_seconds * double{NS_PER_S}),
                start_request};
    std::vector<request> requests(static_cast<size_t>(in_flight_count), request{&state, 0});
    for (request &current : requests)
        start_request(&current);
    require_success(event_base_dispatch(base.get()) >= 0, "event_base_dispatch");
    return static_cast<double>(state.completed_count) * double{NS_PER_S} /
           static_cast<double>(get_time_ns() - start_ns);
}

void print_row(int in_flight_count, int compute_us, double duration_seconds, size_t run_count)
{
    std::vector<double> c_rates, coroutine_rates, ratios;
    for (size_t i = 0; i < run_count; i++) {
        c_rates.push_back(run_trial(start_c_chain, in_flight_count, compute_us, duration_seconds));
        coroutine_rates.push_back(
            run_trial(start_coroutine, in_flight_count, compute_us, duration_seconds));
        ratios.push_back(coroutine_rates.back() / c_rates.back());
    }
    std::printf("| %d us | %d | %.0f | %.0f | %.2f (%.2f to %.2f) |\n", compute_us, in_flight_count,
                compute_quantile(c_rates.data(), run_count, 0.5),
                compute_quantile(coroutine_rates.data(), run_count, 0.5),
                compute_quantile(ratios.data(), run_count, 0.5),
                compute_quantile(ratios.data(), run_count, 0),
                compute_quantile(ratios.data(), run_count, 1));
}

} // namespace

int main(int argc, char **argv)
try {
    double duration_seconds = argc > 1 ? std::strtod(argv[1], nullptr) : 0.2;
    long run_count = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 5;
    if (argc > 3 || !(duration_seconds > 0 && duration_seconds <= 3600) || run_count < 1)
        exit_with_error("usage: %s [SECONDS_PER_TRIAL (at most 3600) [RUN_COUNT]]", argv[0]);
    std::puts("| Task | In flight | C chain, requests/s | Coroutine | Ratio (range) |");
    std::puts("|---|--:|--:|--:|--:|");
    for (int compute_us : {0, 2, 20})
        for (int in_flight_count : {1, 64})
            print_row(in_flight_count, compute_us, duration_seconds,
                      static_cast<size_t>(run_count));
    return 0;
} catch (const std::exception &exception) {
    exit_with_error("%s", exception.what());
}
