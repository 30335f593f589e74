// Optional C++17 wrapper for the C API: RAII handles, and chains of lambdas with typed values.
// The threading and ownership rules of the C API apply. See docs/cxx.md.
#ifndef EVOFFLOAD_EVOFFLOAD_HPP
#define EVOFFLOAD_EVOFFLOAD_HPP

#include <cerrno>
#include <chrono>
#include <evoffload/error.hpp>
#include <evoffload/evoffload.h>
#include <functional>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace evo
{

template <class T> class future;
template <class T> class task; // Defined in coroutine.hpp.

namespace detail
{

template <class T> inline constexpr bool is_task = false;
template <class T> inline constexpr bool is_task<task<T>> = true;

struct deleter {
    // Waits for the tasks of `pool` only if this thread may block; otherwise releases the pool
    // without waiting.
    void operator()(evo_pool *pool) const noexcept
    {
        if (evo_on_loop_thread() || evo_pool_free(pool) != 0)
            evo_pool_release(pool);
    }

    // clang-format off
    void operator()(evo_bridge *bridge) const noexcept { evo_bridge_free(bridge); }
    void operator()(evo_scope *scope) const noexcept { evo_scope_close(scope, nullptr, nullptr); }
    void operator()(evo_schedule *schedule) const noexcept { evo_schedule_free(schedule); }
    void operator()(evo_job *job) const noexcept { evo_job_free(job); }
    // clang-format on
};

// Calls `body` and logs any exception. Used for callbacks, which have no chain to report an error.
template <class Body> void call_and_log_exception(Body body) noexcept
{
    static_assert(
        !is_task<decltype(body())>,
        "the evo::task that this callback returns would never start: pass it to evo::spawn()");
    int status = catch_as_status([&] { return (void)body(), 0; });
    if (status < 0 && status != EVO_EEXCEPTION)
        log_exception(evo_strerror(status));
}

class chain;

// Node of the list that owns a chain's lambdas, whether or not they run, until the chain completes.
struct closure {
    closure *previous = nullptr;
    chain *releasing_chain = nullptr; // Set during chain::release().
    virtual ~closure() = default;
};

template <class Function> struct typed_closure final : closure {
    explicit typed_closure(Function &&callable) : function(std::move(callable))
    {
    }

    Function function;
};

inline void destroy_closures(void *head) noexcept
{
    for (auto *node = static_cast<closure *>(head); node;)
        delete std::exchange(node, node->previous);
}

template <class Function> Function &get_function(void *pointer) noexcept
{
    return static_cast<typed_closure<Function> *>(static_cast<closure *>(pointer))->function;
}

template <class Function, class... Arguments>
constexpr bool is_callable_with = std::is_invocable_v<Function &, Arguments...> ||
                                  std::is_invocable_v<Function &, evo_task *, Arguments...>;

template <class Function, class... Arguments>
auto call_stage(Function &function, [[maybe_unused]] evo_task *task, Arguments &&...arguments)
{
    static_assert(is_callable_with<Function, Arguments...>,
                  "a stage takes an optional evo_task *, followed by the chain's value unless its "
                  "type is void; a recovery stage takes the int status instead of the value");
    if constexpr (std::is_invocable_v<Function &, Arguments...>)
        return std::invoke(function, std::forward<Arguments>(arguments)...);
    else
        return std::invoke(function, task, std::forward<Arguments>(arguments)...);
}

// Tag type for the Input of a recovery stage, which receives the error status instead of a value.
struct error_input;

template <class Input, class Function> auto call_with_input(Function &function, evo_task *task)
{
    if constexpr (std::is_void_v<Input>) {
        return detail::call_stage(function, task);
    } else if constexpr (std::is_same_v<Input, error_input>) {
        return detail::call_stage(function, task, evo_task_error(task));
    } else {
        auto *value = static_cast<Input *>(evo_task_value(task));
        if (!value)
            throw std::logic_error("the evo::future<T> has no value, but T is not void");
        if constexpr (is_callable_with<Function, Input &&>)
            return detail::call_stage(function, task, std::move(*value));
        else
            return detail::call_stage(function, task, *value);
    }
}

template <class Input, class Function>
using stage_result = decltype(call_with_input<Input>(std::declval<Function &>(), nullptr));

template <class Result> struct result_traits {
    using value = Result;
    static constexpr bool is_future = false;
};

template <class T> struct result_traits<future<T>> {
    using value = T;
    static constexpr bool is_future = true;
};

template <class Input, class Function>
using stage_value = typename result_traits<stage_result<Input, Function>>::value;

template <class Input, class Output, class Function>
int call_and_set_value(Function &function, evo_task *task)
{
    using result = stage_result<Input, Function>;
    static_assert(!is_task<result>, "the evo::task that this stage returns would never start: "
                                    "return evo::spawn() of it from a loop stage");
    if constexpr (result_traits<result>::is_future) {
        static_assert(std::is_same_v<result, future<Output>>,
                      "a recovery stage must return a future of the chain's value type");
        return evo_compose(task, call_with_input<Input>(function, task).release());
    } else if constexpr (std::is_void_v<Output>) {
        static_assert(
            std::is_void_v<result>,
            "a recovery stage of a future<void> must return void; throw to report an error");
        call_with_input<Input>(function, task);
        evo_task_set_value(task, nullptr, nullptr);
        return 0;
    } else {
        static_assert(std::is_convertible_v<result, Output>,
                      "a recovery stage must return the chain's value type");
        evo_task_set_value(task, new Output(call_with_input<Input>(function, task)),
                           [](void *value) { delete static_cast<Output *>(value); });
        return 0;
    }
}

template <class Input, class Output, class Function>
int run_stage(evo_task *task, void *arg) noexcept
{
    return catch_as_status(
        [&] { return call_and_set_value<Input, Output>(get_function<Function>(arg), task); });
}

template <class Input, class Output, class Function> constexpr evo_work_fn get_pool_stage()
{
    static_assert(!result_traits<stage_result<Input, Function>>::is_future,
                  "only a loop stage can return a future");
    return run_stage<Input, Output, Function>;
}

// The part of future<T> that does not depend on T. Owns the C future and the closure list.
class chain
{
  public:
    chain(evo_bridge *bridge, evo_future *c_future, closure *first_closure = nullptr,
          bool is_single_stage = false)
        : bridge_(bridge), future_(check(c_future)), closures_(first_closure),
          is_single_stage_(is_single_stage)
    {
    }

    chain(chain &&other) noexcept
        : bridge_(other.bridge_), future_(std::exchange(other.future_, nullptr)),
          closures_(std::exchange(other.closures_, nullptr)),
          is_single_stage_(other.is_single_stage_)
    {
    }

    chain &operator=(chain other) noexcept
    {
        std::swap(bridge_, other.bridge_);
        std::swap(future_, other.future_);
        std::swap(closures_, other.closures_);
        std::swap(is_single_stage_, other.is_single_stage_);
        return *this;
    }

    ~chain()
    {
        int status = future_ ? evo_finally(release(), nullptr, nullptr) : 0;
        // While the bridge is being freed, release() fails after it has sealed the chain.
        if (status < 0 && status != EVO_ESHUTDOWN)
            evo_log("sealing a destroyed evo::future failed: %s", evo_strerror(status));
        destroy_closures(closures_); // Not null only after transfer_to().
    }

    evo_future *get() const
    {
        is_single_stage_ = false; // The caller may extend the chain.
        return future_ ? future_ : throw std::logic_error("this evo::future was moved from");
    }

    template <class Function> void *add_closure(Function function)
    {
        get();
        closure *head = new typed_closure<Function>(std::move(function));
        head->previous = std::exchange(closures_, head);
        return head;
    }

    // Calls evo_finally(). `done` receives the closure list as its argument and must destroy it.
    void seal(evo_done_fn done)
    {
        check(evo_finally(get(), done, closures_));
        future_ = nullptr;
        closures_ = nullptr;
    }

    evo_future *release() noexcept
    {
        evo_future *c_future = std::exchange(future_, nullptr);
        if (!c_future || !closures_)
            return c_future ? c_future : evo_no_future(-EINVAL);
        // If evo_using() fails, it calls `release_closures` synchronously, while stages may still
        // be running. The closures therefore change owner only in `adopt_future`, after which
        // evo_using() allocates nothing.
        closures_->releasing_chain = this;
        future_ = c_future;
        auto adopt_future = [](evo_bridge *, void *head) {
            chain *owner = std::exchange(static_cast<closure *>(head)->releasing_chain, nullptr);
            owner->closures_ = nullptr;
            return std::exchange(owner->future_, nullptr);
        };
        auto release_closures = [](void *head) {
            if (!static_cast<closure *>(head)->releasing_chain)
                destroy_closures(head);
        };
        if (evo_future *wrapper = evo_using(bridge_, adopt_future, closures_, release_closures))
            return wrapper;
        int status = -errno;
        future_ = nullptr;
        evo_cancel(c_future);
        evo_finally(
            c_future, [](int, void *head) { destroy_closures(head); },
            std::exchange(closures_, nullptr));
        return evo_no_future(status);
    }

    // Passes the C future to `adopt`, which takes ownership of it if it returns 0, and returns that
    // status. This object must then exist until the future has resolved. A single stage has
    // returned by then, so its closure stays here and needs no evo_using().
    template <class Adopt> int transfer_to(Adopt adopt) noexcept
    {
        if (!is_single_stage_ || !future_)
            future_ = release();
        int status = adopt(future_);
        if (status == 0)
            future_ = nullptr;
        return status;
    }

  private:
    evo_bridge *bridge_;
    evo_future *future_;
    closure *closures_;
    mutable bool is_single_stage_; // `future_` is the unchanged result of evo_submit().
};

template <class T> chain take_chain(future<T> &&source) noexcept
{
    return std::move(source.chain_);
}

} // namespace detail

using pool = std::unique_ptr<evo_pool, detail::deleter>; // Owns a pool or a lane.
using bridge = std::unique_ptr<evo_bridge, detail::deleter>;
using scope = std::unique_ptr<evo_scope, detail::deleter>; // The destructor closes the scope.
using schedule = std::unique_ptr<evo_schedule, detail::deleter>;
using job = std::unique_ptr<evo_job, detail::deleter>;

[[nodiscard]] inline pool make_pool(const evo_pool_config &config = {})
{
    return pool(check(evo_pool_new(&config)));
}

[[nodiscard]] inline bridge make_bridge(event_base *base)
{
    return bridge(check(evo_bridge_new(base)));
}

[[nodiscard]] inline scope make_scope(evo_bridge *owner_bridge)
{
    return scope(check(evo_scope_new(owner_bridge)));
}

// A chain with a value of type T, or with no value if T is void. Each method that adds a stage
// moves the chain into the returned future. The destructor seals the chain: it continues to run,
// and a failure is reported to the pool's `on_error` hook.
template <class T> class future
{
  public:
    // Takes ownership of `c_future`, whose value must point to a T.
    future(evo_bridge *owner_bridge, evo_future *c_future) : chain_(owner_bridge, c_future)
    {
    }

    explicit future(detail::chain chain) noexcept : chain_(std::move(chain))
    {
    }

    template <class Function> auto then_pool(evo_pool *target_pool, Function stage) &&
    {
        using output_type = detail::stage_value<T, Function>;
        return add_stage<output_type>(evo_then_pool, target_pool,
                                      detail::get_pool_stage<T, output_type, Function>(),
                                      chain_.add_closure(std::move(stage)));
    }

    // If `stage` returns a future, the chain continues with the result of that future.
    template <class Function> auto then_loop(Function stage) &&
    {
        using output_type = detail::stage_value<T, Function>;
        return add_stage<output_type>(evo_then_loop, detail::run_stage<T, output_type, Function>,
                                      chain_.add_closure(std::move(stage)));
    }

    template <class Function> future recover_pool(evo_pool *target_pool, Function stage) &&
    {
        return add_stage<T>(evo_recover_pool, target_pool,
                            detail::get_pool_stage<detail::error_input, T, Function>(),
                            chain_.add_closure(std::move(stage)));
    }

    template <class Function> future recover_loop(Function stage) &&
    {
        return add_stage<T>(evo_recover_loop, detail::run_stage<detail::error_input, T, Function>,
                            chain_.add_closure(std::move(stage)));
    }

    future timeout(std::chrono::milliseconds duration) &&
    {
        return add_stage<T>(evo_timeout, duration.count());
    }

    future queue_deadline(std::chrono::milliseconds duration) &&
    {
        return add_stage<T>(evo_queue_deadline, duration.count());
    }

    future delay(std::chrono::milliseconds duration) &&
    {
        return add_stage<T>(evo_delay, duration.count());
    }

    future in_scope(evo_scope *target_scope) &&
    {
        return add_stage<T>(evo_in_scope, target_scope);
    }

    // Seals the chain. `done` receives the final status; then the chain's lambdas are destroyed.
    template <class Function> void finally(Function done) &&
    {
        chain_.add_closure(std::move(done));
        chain_.seal([](int status, void *head) {
            detail::call_and_log_exception(
                [&]() -> decltype(auto) { return detail::get_function<Function>(head)(status); });
            detail::destroy_closures(head);
        });
    }

    // Returns the C future without transferring ownership, for evo_cancel() and evo_future_ref().
    evo_future *get() const
    {
        return chain_.get();
    }

    // Transfers ownership of the chain and its lambdas to the caller, for a C function such as
    // evo_all(). On failure, returns NULL and sets errno.
    [[nodiscard]] evo_future *release() &&noexcept
    {
        return chain_.release();
    }

  private:
    friend detail::chain detail::take_chain<T>(future &&) noexcept;

    template <class Output, class AddFunction, class... Arguments>
    future<Output> add_stage(AddFunction add_function, Arguments... arguments)
    {
        check(add_function(chain_.get(), arguments...));
        return future<Output>(std::move(chain_));
    }

    detail::chain chain_;
};

// Starts an empty chain with `config`, as evo_begin() does. If it throws, the caller still owns
// `config.context`.
[[nodiscard]] inline future<void> begin_chain(evo_bridge *owner_bridge,
                                              const evo_chain_config &config = {})
{
    return future<void>(owner_bridge, evo_begin(owner_bridge, &config));
}

// Starts a chain that runs `work` on `target_pool`. If the pool is full, the chain fails with an
// error status; no exception is thrown.
template <class Function>
auto submit(evo_bridge *owner_bridge, evo_pool *target_pool, Function work)
{
    using value = detail::stage_value<void, Function>;
    std::unique_ptr<detail::closure> first_closure =
        std::make_unique<detail::typed_closure<Function>>(std::move(work));
    evo_future *c_future =
        check(evo_submit(owner_bridge, target_pool, detail::get_pool_stage<void, value, Function>(),
                         first_closure.get()));
    return future<value>(detail::chain(owner_bridge, c_future, first_closure.release(), true));
}

// Runs and then destroys `callback` on the loop of `target_bridge`. May be called from any thread.
template <class Function> void post(evo_bridge *target_bridge, Function callback)
{
    detail::closure *posted_closure = new detail::typed_closure<Function>(std::move(callback));
    auto run_callback = [](int, void *pointer) {
        detail::call_and_log_exception(
            [&]() -> decltype(auto) { return detail::get_function<Function>(pointer)(); });
        detail::destroy_closures(pointer);
    };
    if (int status = evo_post(target_bridge, run_callback, posted_closure); status < 0) {
        delete posted_closure;
        throw error(status);
    }
}

} // namespace evo

#endif
