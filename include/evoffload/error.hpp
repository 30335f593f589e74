// Conversions between statuses and C++ exceptions. evoffload.hpp includes this header.
#ifndef EVOFFLOAD_ERROR_HPP
#define EVOFFLOAD_ERROR_HPP

#include <cerrno>
#include <evoffload/evoffload.h>
#include <new>
#include <stdexcept>
#include <system_error>

namespace evo
{

// Exception that carries a negative status. A stage that throws it fails with that status.
class error : public std::runtime_error
{
  public:
    explicit error(int status) : std::runtime_error(evo_strerror(status)), status_(status)
    {
    }

    int status() const noexcept
    {
        return status_;
    }

  private:
    int status_;
};

// Returns `status` if it is not negative; otherwise throws evo::error(status).
inline int check(int status)
{
    return status >= 0 ? status : throw error(status);
}

// Returns `object` if it is not null; otherwise throws evo::error(-errno).
template <class Object> Object *check(Object *object)
{
    return object ? object : throw error(-errno);
}

namespace detail
{

// Logs `message`, because a status cannot carry text, and returns EVO_EEXCEPTION.
inline int log_exception(const char *message) noexcept
{
    evo_log("a C++ callback threw: %s", message);
    return EVO_EEXCEPTION;
}

// Returns the result of `body`, or the status that corresponds to the exception that it throws.
template <class Body> int catch_as_status(Body body) noexcept
{
    try {
        return body();
    } catch (const error &exception) {
        return exception.status() < 0 ? exception.status()
                                      : log_exception("an evo::error whose status is not negative");
    } catch (const std::bad_alloc &) {
        return -ENOMEM;
    } catch (const std::system_error &exception) {
        std::error_condition condition = exception.code().default_error_condition();
        bool is_errno = condition.category() == std::generic_category() && condition.value() > 0;
        return is_errno ? -condition.value() : log_exception(exception.what());
    } catch (const std::exception &exception) {
        return log_exception(exception.what());
    } catch (...) {
        return log_exception("an object that is not derived from std::exception");
    }
}

} // namespace detail

} // namespace evo

#endif
