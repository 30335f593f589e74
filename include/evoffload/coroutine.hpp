// Optional C++20 coroutines: evo::task, and co_await on any future. See docs/cxx.md.
//
// evo::spawn() runs a task as the loop stages of one chain. Tasks that await each other form a
// stack of frames, and each stage resumes the innermost frame until one awaits a future.
//
// GCC 12.2 destroys a lambda's captures twice if the lambda is written inside a co_await
// expression. If a capture has a destructor, store the future in a variable and await that.
//
// Without coroutine support in the compiler, this header only includes combinators.hpp.
#ifndef EVOFFLOAD_COROUTINE_HPP
#define EVOFFLOAD_COROUTINE_HPP

#include <evoffload/combinators.hpp>

#if defined(__cpp_impl_coroutine) && __has_include(<coroutine>)
#define EVO_HAS_COROUTINES 1

#include <coroutine>
#include <exception>
#include <optional>

namespace evo
{

template <class T = void> class task;

namespace detail
{

// The operands of co_await for a future whose failure does not throw; see get_result().
template <class T> struct [[nodiscard]] result_request {
    chain operand;
};

template <class T> struct [[nodiscard]] c_result_request {
    evo_future *c_future;
};

// The part of a coroutine's promise that does not depend on its value type.
struct frame {
    std::coroutine_handle<> handle;
    std::exception_ptr exception;
    frame *caller = nullptr; // The frame that awaits this one, or nullptr in the root frame.
    frame *root = this;

    // The remaining fields are used only in the root frame.
    const evo_chain_config *config = nullptr; // Valid only during spawn().
    frame *innermost = this;
    evo_task *stage_task = nullptr; // The running loop stage; nullptr once it awaits a future.
    int stage_status = 0;           // The status of a stage that has awaited a future.
    int awaited_status = 0;
    void *awaited_value = nullptr;
    evo_destroy_fn destroy_awaited_value = nullptr;
    // Sets the chain's value to the root frame's result, or throws that frame's exception.
    void (*set_chain_value)(frame &, evo_task *) = nullptr;
};

// Returning to this loop, rather than transferring between frames, keeps the stack depth constant
// even if the compiler makes no tail calls.
inline int run_frames(evo_task *stage_task, void *root_pointer) noexcept
{
    frame &root = *static_cast<frame *>(root_pointer);
    root.stage_task = stage_task;
    while (root.stage_task && root.innermost)
        root.innermost->handle.resume();
    if (root.innermost)
        return root.stage_status;
    return catch_as_status([&] { return root.set_chain_value(root, stage_task), 0; });
}

inline int resume_frames(evo_task *stage_task, int status, void *value, evo_destroy_fn destroy,
                         void *root_pointer) noexcept
{
    frame &root = *static_cast<frame *>(root_pointer);
    root.awaited_status = status;
    root.awaited_value = value;
    root.destroy_awaited_value = destroy;
    return run_frames(stage_task, root_pointer);
}

// Destroys the frames from the innermost to the root, in a loop, so that the stack depth does not
// depend on their number.
inline void destroy_frames(void *root_pointer) noexcept
{
    frame *root = static_cast<frame *>(root_pointer);
    for (frame *current = root->innermost ? root->innermost : root; current;)
        std::exchange(current, current->caller)->handle.destroy();
}

// clang-analyzer 14 does not model the construction of a promise, so it reports its fields as
// uninitialized.
// NOLINTBEGIN(clang-analyzer-core.NullDereference,clang-analyzer-core.uninitialized.Assign)
struct future_awaiter {
    frame &root;

    bool await_ready() const noexcept
    {
        return false;
    }

    int await_c_future(evo_future *c_future) const noexcept
    {
        return evo_await(root.stage_task, c_future, resume_frames, &root);
    }

    // `status` is from await_c_future(). An error is delivered in a later stage, like any result,
    // so that the loop runs and a cancellation takes effect. If that is impossible, because the
    // bridge is being freed or memory is exhausted, the chain fails without resuming the coroutine.
    void end_stage(int status) const noexcept
    {
        if (status < 0)
            status = await_c_future(
                evo_ready(evo_task_bridge(root.stage_task), status, nullptr, nullptr));
        root.stage_status = status;
        root.stage_task = nullptr;
    }

    template <class T> result<T> take_result() const noexcept
    {
        return result<T>(root.awaited_status,
                         static_cast<T *>(std::exchange(root.awaited_value, nullptr)),
                         root.destroy_awaited_value);
    }
};

template <class T> struct c_result_awaiter : future_awaiter {
    evo_future *c_future;

    void await_suspend(std::coroutine_handle<>) const noexcept
    {
        end_stage(await_c_future(c_future));
    }

    result<T> await_resume() const noexcept
    {
        return take_result<T>();
    }
};

struct c_status_awaiter : c_result_awaiter<void> {
    int await_resume() const
    {
        return check(take_result<void>().status());
    }
};

// The frame contains this object, and is neither resumed nor destroyed until `operand` has
// resolved.
struct chain_awaiter : future_awaiter {
    chain operand;

    void await_suspend(std::coroutine_handle<>) noexcept
    {
        end_stage(
            operand.transfer_to([this](evo_future *c_future) { return await_c_future(c_future); }));
    }
};

template <class T> struct result_awaiter : chain_awaiter {
    // After a failure, the value may be that of an earlier stage, and so of another type.
    result<T> await_resume() const noexcept
    {
        result<T> awaited = take_result<T>();
        return awaited ? std::move(awaited) : result<T>(awaited.status());
    }
};

template <class T> struct value_awaiter : chain_awaiter {
    T await_resume() const
    {
        result<T> awaited = take_result<T>();
        check(awaited.status());
        if constexpr (!std::is_void_v<T>)
            return move_value<T>(awaited.get());
    }
};

template <class T> struct task_promise;

// Until await_resume(), the callee's frame is owned by the stack of frames.
template <class T> struct task_awaiter {
    frame &caller;
    task_promise<T> &callee;

    bool await_ready() const noexcept
    {
        return false;
    }

    void await_suspend(std::coroutine_handle<>) const noexcept
    {
        callee.caller = &caller;
        callee.root = caller.root;
        caller.root->innermost = &callee;
    }

    T await_resume() const
    {
        task<T> owner(callee);
        return callee.take_result();
    }
};

// NOLINTEND(clang-analyzer-core.NullDereference,clang-analyzer-core.uninitialized.Assign)

struct promise_base : frame {
    std::suspend_always initial_suspend() const noexcept
    {
        return {};
    }

    std::suspend_always final_suspend() noexcept
    {
        root->innermost = caller;
        return {};
    }

    void unhandled_exception() noexcept
    {
        exception = std::current_exception();
    }

    // These are the only operands of co_await: any other awaitable could resume the coroutine
    // outside a loop stage of its chain.
    template <class T> value_awaiter<T> await_transform(future<T> &&operand) noexcept
    {
        return {{{*root}, take_chain(std::move(operand))}};
    }

    template <class T> result_awaiter<T> await_transform(result_request<T> &&request) noexcept
    {
        return {{{*root}, std::move(request.operand)}};
    }

    c_status_awaiter await_transform(evo_future *operand) noexcept
    {
        return {{{*root}, operand}};
    }

    template <class T> c_result_awaiter<T> await_transform(c_result_request<T> &&request) noexcept
    {
        return {{*root}, request.c_future};
    }

    template <class T> task_awaiter<T> await_transform(task<T> &&operand)
    {
        return {*this, operand.release_promise()};
    }
};

template <class T> struct value_storage : promise_base {
    std::optional<T> value;

    template <class Value = T> void return_value(Value &&returned_value)
    {
        static_assert(std::is_convertible_v<Value, T>, "co_return must give a T in a task<T>");
        value.emplace(std::forward<Value>(returned_value));
    }
};

template <> struct value_storage<void> : promise_base {
    void return_void() const noexcept
    {
    }
};

template <class T> struct task_promise : value_storage<T> {
    task<T> get_return_object() noexcept
    {
        this->handle = std::coroutine_handle<task_promise>::from_promise(*this);
        return task<T>(*this);
    }

    T take_result()
    {
        if (this->exception)
            std::rethrow_exception(this->exception);
        if constexpr (!std::is_void_v<T>)
            return move_value<T>(this->value ? std::addressof(*this->value) : nullptr);
    }
};

template <class T> void set_chain_value(frame &root, [[maybe_unused]] evo_task *stage_task)
{
    auto &root_promise = static_cast<task_promise<T> &>(root);
    if constexpr (std::is_void_v<T>)
        root_promise.take_result();
    else
        evo_task_set_value(stage_task, new T(root_promise.take_result()), delete_value<T>);
}

} // namespace detail

// The return type of a coroutine with a value of type T. The coroutine does not start until another
// task awaits it, or until it is passed to spawn() or a combinator.
template <class T> class [[nodiscard]] task
{
  public:
    using promise_type = detail::task_promise<T>;

    explicit task(promise_type &task_promise) noexcept : promise_(&task_promise)
    {
    }

  private:
    friend struct detail::promise_base;
    template <class Value>
    friend future<Value> spawn(evo_bridge *, task<Value>, const evo_chain_config &);

    struct frame_deleter {
        void operator()(promise_type *task_promise) const noexcept
        {
            task_promise->handle.destroy();
        }
    };

    promise_type &release_promise()
    {
        if (!promise_)
            throw std::logic_error("this evo::task was already started or moved from");
        return *promise_.release();
    }

    std::unique_ptr<promise_type, frame_deleter> promise_;
};

// Starts a chain with `config` that runs `coroutine` on the loop, and continues with its result.
// If the chain is cancelled, the coroutine is not resumed; it is destroyed once the work that it
// awaits has returned. If this call throws, the caller still owns `config.context`.
template <class T>
future<T> spawn(evo_bridge *owner_bridge, task<T> coroutine, const evo_chain_config &config)
{
    detail::frame &root = coroutine.release_promise();
    root.set_chain_value = detail::set_chain_value<T>;
    root.config = &config;
    evo_start_fn start_chain = [](evo_bridge *chain_bridge, void *root_pointer) {
        evo_future *chain =
            evo_begin(chain_bridge, static_cast<detail::frame *>(root_pointer)->config);
        return evo_then_loop(chain, detail::run_frames, root_pointer);
    };
    return future<T>(owner_bridge,
                     evo_using(owner_bridge, start_chain, &root, detail::destroy_frames));
}

template <class T> future<T> spawn(evo_bridge *owner_bridge, task<T> coroutine)
{
    return spawn(owner_bridge, std::move(coroutine), evo_chain_config{});
}

namespace detail
{

// A coroutine lambda's captures are not in its frame, so this frame owns the lambda.
template <class Function> std::invoke_result_t<Function &> call_in_frame(Function function)
{
    co_return co_await function();
}

} // namespace detail

// Like spawn() of `function()`, and keeps `function`, with its captures, until the task ends.
template <class Function, class = typename std::invoke_result_t<Function &>::promise_type>
auto spawn(evo_bridge *owner_bridge, Function function, const evo_chain_config &config = {})
{
    return spawn(owner_bridge, detail::call_in_frame(std::move(function)), config);
}

// `co_await get_result(future)` gives an evo::result, and does not throw if the future fails.
template <class T> detail::result_request<T> get_result(future<T> operand) noexcept
{
    return {detail::take_chain(std::move(operand))};
}

// The same for a C future whose value points to a T, such as an evo_bytes or an evo_file. The
// result may have a value after a failure too. The returned object must be awaited immediately.
template <class T = void> detail::c_result_request<T> get_result(evo_future *operand) noexcept
{
    return {operand};
}

} // namespace evo

#endif
#endif
