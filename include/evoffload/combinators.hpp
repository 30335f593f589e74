// Optional C++17 wrappers for promises and combinators, with typed values. See docs/cxx.md.
//
// A `Source` is an evo::future, or an evo::task from coroutine.hpp, which is then spawned.
#ifndef EVOFFLOAD_COMBINATORS_HPP
#define EVOFFLOAD_COMBINATORS_HPP

#include <array>
#include <evoffload/evoffload.hpp>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

namespace evo
{

// The status of a future, and ownership of its value, if it has one.
template <class T> class [[nodiscard]] result
{
  public:
    explicit result(int final_status, T *pointer = nullptr,
                    evo_destroy_fn destroy = nullptr) noexcept
        : status_(final_status), value_(pointer, value_deleter{destroy})
    {
    }

    int status() const noexcept
    {
        return status_;
    }

    // True if the future succeeded.
    explicit operator bool() const noexcept
    {
        return status_ >= 0;
    }

    // Returns the value, or nullptr. A C future can have a value even after a failure.
    T *get() const noexcept
    {
        return value_.get();
    }

    // Throws evo::error if the future failed, and std::logic_error if it has no value.
    T *operator->() const
    {
        check(status_);
        return value_ ? get() : throw std::logic_error("the future succeeded without a value");
    }

    std::add_lvalue_reference_t<T> operator*() const
    {
        return *operator->();
    }

    // Transfers ownership of the value to the caller. Its destructor will not run.
    [[nodiscard]] T *release() noexcept
    {
        return value_.release();
    }

  private:
    struct value_deleter {
        evo_destroy_fn destroy;

        void operator()(T *pointer) const noexcept
        {
            if (destroy)
                destroy(pointer);
        }
    };

    int status_;
    std::unique_ptr<T, value_deleter> value_;
};

namespace detail
{

template <class T> void delete_value(void *pointer) noexcept
{
    delete static_cast<T *>(pointer);
}

// The C values that point to memory that their destructor frees, so that a copy would dangle.
template <class T>
constexpr bool is_owning_c_value =
    std::is_same_v<T, evo_bytes> || std::is_same_v<T, evo_listing> ||
    std::is_same_v<T, evo_addresses> || std::is_same_v<T, evo_names> ||
    std::is_same_v<T, evo_process_result>;

// The type that represents a value of type T in a tuple.
template <class T> using tuple_value = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

template <class T> tuple_value<T> move_value([[maybe_unused]] void *pointer)
{
    static_assert(!is_owning_c_value<T>, "a copy of this C value would dangle: co_await "
                                         "evo::get_result(), or convert the value in a stage");
    if constexpr (std::is_void_v<T>) {
        return {};
    } else {
        if (!pointer)
            throw std::logic_error("the evo::future<T> has no value, but T is not void");
        return std::move(*static_cast<T *>(pointer));
    }
}

template <class Source> auto to_future([[maybe_unused]] evo_bridge *owner_bridge, Source source)
{
    if constexpr (result_traits<Source>::is_future)
        return source;
    else
        return spawn(owner_bridge, std::move(source)); // Found by argument-dependent lookup.
}

template <class Source>
using source_value =
    typename result_traits<decltype(to_future(nullptr, std::declval<Source>()))>::value;

// Converts the result of `start` to a C future. An exception becomes the start error.
template <class Start> evo_future *start_c_future(evo_bridge *owner_bridge, Start start) noexcept
{
    evo_future *c_future = nullptr;
    int status = catch_as_status([&] {
        c_future = check(to_future(owner_bridge, start()).release());
        return 0;
    });
    return c_future ? c_future : evo_no_future(status);
}

using combine_fn = evo_future *(*)(evo_bridge *, evo_future *const *, size_t);

// A source that fails to start becomes a NULL element, which `combine` counts as a failed future.
template <class T, class... Sources>
future<T> combine_each(combine_fn combine, evo_bridge *owner_bridge, Sources &...sources)
{
    std::array<evo_future *, sizeof...(Sources)> c_futures = {
        start_c_future(owner_bridge, [&] { return std::move(sources); })...};
    return future<T>(owner_bridge, combine(owner_bridge, c_futures.data(), c_futures.size()));
}

template <class T, class Source>
future<T> combine_vector(combine_fn combine, evo_bridge *owner_bridge, std::vector<Source> &sources)
{
    std::vector<evo_future *> c_futures;
    c_futures.reserve(sources.size());
    for (Source &source : sources)
        c_futures.push_back(start_c_future(owner_bridge, [&] { return std::move(source); }));
    return future<T>(owner_bridge, combine(owner_bridge, c_futures.data(), c_futures.size()));
}

template <class... Values, size_t... Indices>
std::tuple<tuple_value<Values>...> move_to_tuple([[maybe_unused]] const evo_results &results,
                                                 std::index_sequence<Indices...>)
{
    return {move_value<Values>(evo_results_value(&results, Indices))...};
}

template <class First, class... Others> struct common_value {
    using type = source_value<First>;
    static_assert((std::is_same_v<type, source_value<Others>> && ...),
                  "the futures of evo::any() and evo::race() must have the same value type");
};

// Returns a future that owns `function` and wraps `start(arg)`, where `arg` is for get_function().
template <class T, class Function, class Start>
future<T> start_with_closure(evo_bridge *owner_bridge, Function function, Start start)
{
    std::unique_ptr<closure> owner = std::make_unique<typed_closure<Function>>(std::move(function));
    evo_future *c_future = check(start(owner.get()));
    return future<T>(chain(owner_bridge, c_future, owner.release()));
}

} // namespace detail

// Starts a chain whose value is `value`.
template <class T> [[nodiscard]] future<T> make_ready_future(evo_bridge *owner_bridge, T value)
{
    return future<T>(owner_bridge,
                     evo_ready(owner_bridge, 0, new T(std::move(value)), detail::delete_value<T>));
}

// The producer's side of a future. It may be moved to any thread, and completed once. If it is
// destroyed first, its chain fails with EVO_EDROPPED.
template <class T> class promise
{
  public:
    // Takes ownership of `c_promise`.
    explicit promise(evo_promise *c_promise) noexcept : promise_(c_promise, evo_promise_free)
    {
    }

    // Constructs the value from `arguments`. Returns false if the chain has been cancelled.
    template <class... Arguments> bool set_value(Arguments &&...arguments)
    {
        check_pending();
        if constexpr (std::is_void_v<T>) {
            static_assert(sizeof...(Arguments) == 0, "a promise<void> has no value");
            return evo_promise_complete(promise_.release(), 0, nullptr, nullptr) == 0;
        } else {
            T *value = new T(std::forward<Arguments>(arguments)...);
            return evo_promise_complete(promise_.release(), 0, value, detail::delete_value<T>) == 0;
        }
    }

    // Fails the chain with `status`. Returns false if the chain has been cancelled.
    bool set_error(int status)
    {
        check_pending();
        if (status >= 0)
            throw std::invalid_argument("evo::promise::set_error: status is " +
                                        std::to_string(status) + "; it must be negative");
        return evo_promise_complete(promise_.release(), status, nullptr, nullptr) == 0;
    }

  private:
    void check_pending() const
    {
        if (!promise_)
            throw std::logic_error("this evo::promise was already completed or moved from");
    }

    std::unique_ptr<evo_promise, void (*)(evo_promise *)> promise_;
};

// Creates a promise, and the future that waits for it.
template <class T>
[[nodiscard]] std::pair<promise<T>, future<T>> make_promise(evo_bridge *owner_bridge)
{
    evo_promise *c_promise = nullptr;
    future<T> consumer(owner_bridge, evo_promise_new(owner_bridge, &c_promise, nullptr, nullptr));
    return {promise<T>(c_promise), std::move(consumer)};
}

// Like make_promise(). Cancelling the chain calls `on_cancel`, unless the promise was completed.
template <class T, class Function>
[[nodiscard]] std::pair<promise<T>, future<T>> make_promise(evo_bridge *owner_bridge,
                                                            Function on_cancel)
{
    evo_interrupt_fn call_on_cancel = [](void *arg) {
        detail::call_and_log_exception(
            [&]() -> decltype(auto) { return detail::get_function<Function>(arg)(); });
    };
    evo_promise *c_promise = nullptr;
    auto consumer =
        detail::start_with_closure<T>(owner_bridge, std::move(on_cancel), [&](void *arg) {
            return evo_promise_new(owner_bridge, &c_promise, call_on_cancel, arg);
        });
    return {promise<T>(c_promise), std::move(consumer)};
}

// evo_all(). The value is a std::tuple, with a std::monostate for each future<void>.
template <class... Sources> [[nodiscard]] auto all(evo_bridge *owner_bridge, Sources... sources)
{
    return detail::combine_each<evo_results>(evo_all, owner_bridge, sources...)
        .then_loop([](evo_results &results) {
            return detail::move_to_tuple<detail::source_value<Sources>...>(
                results, std::index_sequence_for<Sources...>());
        });
}

// evo_all(). The value is a std::vector, or void if the futures have no value.
template <class Source>
[[nodiscard]] auto all(evo_bridge *owner_bridge, std::vector<Source> sources)
{
    using value = detail::source_value<Source>;
    return detail::combine_vector<evo_results>(evo_all, owner_bridge, sources)
        .then_loop([]([[maybe_unused]] evo_results &results) {
            if constexpr (!std::is_void_v<value>) {
                std::vector<value> values;
                values.reserve(evo_results_count(&results));
                for (size_t i = 0; i < evo_results_count(&results); i++)
                    values.push_back(detail::move_value<value>(evo_results_value(&results, i)));
                return values;
            }
        });
}

// evo_all_settled(). The value is a std::vector of evo::result.
template <class Source>
[[nodiscard]] auto all_settled(evo_bridge *owner_bridge, std::vector<Source> sources)
{
    using value = detail::source_value<Source>;
    return detail::combine_vector<evo_results>(evo_all_settled, owner_bridge, sources)
        .then_loop([](evo_results &results) {
            std::vector<result<value>> settled;
            settled.reserve(evo_results_count(&results));
            for (size_t i = 0; i < evo_results_count(&results); i++) {
                int status = evo_results_status(&results, i);
                if constexpr (!std::is_void_v<value>) {
                    if (status >= 0) {
                        settled.emplace_back(
                            status,
                            new value(detail::move_value<value>(evo_results_value(&results, i))),
                            detail::delete_value<value>);
                        continue;
                    }
                }
                settled.emplace_back(status);
            }
            return settled;
        });
}

// evo_any(): the value of the first future to succeed.
template <class... Sources> [[nodiscard]] auto any(evo_bridge *owner_bridge, Sources... sources)
{
    using value = typename detail::common_value<Sources...>::type;
    return detail::combine_each<value>(evo_any, owner_bridge, sources...);
}

template <class Source>
[[nodiscard]] auto any(evo_bridge *owner_bridge, std::vector<Source> sources)
{
    return detail::combine_vector<detail::source_value<Source>>(evo_any, owner_bridge, sources);
}

// evo_race(): the result of the first future to succeed or fail.
template <class... Sources> [[nodiscard]] auto race(evo_bridge *owner_bridge, Sources... sources)
{
    using value = typename detail::common_value<Sources...>::type;
    return detail::combine_each<value>(evo_race, owner_bridge, sources...);
}

template <class Source>
[[nodiscard]] auto race(evo_bridge *owner_bridge, std::vector<Source> sources)
{
    return detail::combine_vector<detail::source_value<Source>>(evo_race, owner_bridge, sources);
}

// evo_retry(). `attempt` takes no argument and returns a Source. The `arg` that
// `config.should_retry` receives is private.
template <class Function>
[[nodiscard]] auto retry(evo_bridge *owner_bridge, Function attempt,
                         const evo_retry_config &config = {})
{
    evo_start_fn start_attempt = [](evo_bridge *attempt_bridge, void *arg) {
        return detail::start_c_future(attempt_bridge,
                                      [&] { return detail::get_function<Function>(arg)(); });
    };
    using value = detail::source_value<std::invoke_result_t<Function &>>;
    return detail::start_with_closure<value>(owner_bridge, std::move(attempt), [&](void *arg) {
        return evo_retry(owner_bridge, start_attempt, arg, &config);
    });
}

// evo_for_each(). `start` takes an index and returns a Source.
template <class Function>
[[nodiscard]] future<void> for_each(evo_bridge *owner_bridge, size_t count, size_t max_concurrency,
                                    Function start)
{
    evo_each_fn start_item = [](evo_bridge *item_bridge, size_t index, void *arg) {
        return detail::start_c_future(item_bridge,
                                      [&] { return detail::get_function<Function>(arg)(index); });
    };
    return detail::start_with_closure<void>(owner_bridge, std::move(start), [&](void *arg) {
        return evo_for_each(owner_bridge, count, max_concurrency, start_item, arg);
    });
}

} // namespace evo

#endif
