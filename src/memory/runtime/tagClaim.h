#pragma once

#include "memory/runtime/tagTable.h"

namespace tensorhold
{

//! Keeps room under a tag's limit while a request gets its memory, so that hits on other threads cannot take it.
class TagClaim
{
public:
    //! Claims nothing for null.
    TagClaim(JointTally* joint, std::size_t bytes) noexcept
        : mJoint{joint}
        , mBytes{bytes}
    {
        if (mJoint != nullptr)
        {
            mJoint->claimed += mBytes;
        }
    }

    TagClaim(TagClaim&& other) noexcept
        : mJoint{std::exchange(other.mJoint, nullptr)}
        , mBytes{other.mBytes}
    {
    }

    ~TagClaim()
    {
        if (mJoint != nullptr)
        {
            mJoint->claimed -= mBytes;
        }
    }

private:
    JointTally* mJoint;
    std::size_t mBytes;
};

} // namespace tensorhold
