#pragma once

#include <sys/types.h>

#include <cstring>
#include <functional>
#include <string>
#include <type_traits>

// The parent never loads the driver, since a forked child could not use it then.

namespace tensorhold::bench
{

//! Runs `work` in a fresh process, so that the card is wholly free before and after, and returns its text. Throws
//! Error if it throws, crashes or takes more than `timeoutSeconds`.
[[nodiscard]] std::string runInChild(std::function<std::string()> const& work, unsigned timeoutSeconds);

template <typename Value>
requires std::is_trivially_copyable_v<Value>

[[nodiscard]] Value computeInChild(std::function<Value()> const& work, unsigned timeoutSeconds)
{
    auto const bytes = runInChild(
        [&]
        {
            auto const value = work();
            return std::string(reinterpret_cast<char const*>(&value), sizeof(value));
        },
        timeoutSeconds);
    Value value{};
    std::memcpy(&value, bytes.data(), sizeof(value));
    return value;
}

//! Keeps the driver open in an idle process, with no context. Without persistence mode the driver otherwise sets the
//! card up anew for each child, which takes seconds.
class DriverKeeper
{
public:
    DriverKeeper();
    DriverKeeper(DriverKeeper const&) = delete;
    DriverKeeper& operator=(DriverKeeper const&) = delete;
    ~DriverKeeper();

private:
    pid_t mChild;
};

} // namespace tensorhold::bench
