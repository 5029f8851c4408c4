#pragma once

#include <cstdint>
#include <string_view>

namespace tensorhold
{

//! Tells a child process that it has inherited an object, whose memory, descriptors and locks are the parent's.
class ForkWatch
{
public:
    [[nodiscard]] bool isInherited() const noexcept
    {
        return mDepth != mProcessDepth;
    }

private:
    //! Changes only in a child that has one thread yet.
    static inline std::uint32_t mProcessDepth = 0;
    static int const kHandler;

    std::uint32_t mDepth = mProcessDepth;
};

//! Throws Error, for a child that has reached for something of its parent's.
[[noreturn]] void failForked(std::string_view operation);

} // namespace tensorhold
