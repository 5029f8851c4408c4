#pragma once

#include <cstdint>

namespace tensorhold
{

//! Tells a child process that it has inherited an object, whose memory, descriptors and locks are the parent's.
class ForkWatch
{
public:
    ForkWatch();

    [[nodiscard]] bool isInherited() const noexcept
    {
        return mDepth != mProcessDepth;
    }

private:
    //! Changes only in a child that has one thread yet.
    static inline std::uint32_t mProcessDepth = 0;

    std::uint32_t mDepth = mProcessDepth;
};

} // namespace tensorhold
