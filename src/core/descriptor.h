#pragma once

#include <unistd.h>

#include <utility>

namespace tensorhold
{

//! Owns a file descriptor, or none.
class Descriptor
{
public:
    Descriptor() = default;

    explicit Descriptor(int number) noexcept
        : mNumber{number}
    {
    }

    Descriptor(Descriptor&& other) noexcept
        : mNumber{std::exchange(other.mNumber, -1)}
    {
    }

    Descriptor& operator=(Descriptor&& other) noexcept
    {
        Descriptor taken{std::move(other)};
        std::swap(mNumber, taken.mNumber);
        return *this;
    }

    ~Descriptor()
    {
        if (mNumber >= 0)
        {
            close(mNumber);
        }
    }

    [[nodiscard]] int get() const noexcept
    {
        return mNumber;
    }

    //! Hands the descriptor to the caller, who must close it.
    [[nodiscard]] int release() noexcept
    {
        return std::exchange(mNumber, -1);
    }

    explicit operator bool() const noexcept
    {
        return mNumber >= 0;
    }

private:
    int mNumber = -1;
};

} // namespace tensorhold
