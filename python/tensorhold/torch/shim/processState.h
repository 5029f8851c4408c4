#pragma once

// PyTorch makes some GPU memory at its first need, and then keeps it for the whole process. If that memory got the
// sleepable tag that happened to be open, unrelated work would fault during the tag's sleep.

#include "tensorhold/memory/tags.h"

#include <optional>

namespace tensorhold::shim
{

//! Whether this thread is inside one of PyTorch's functions that allocate such memory. It walks the stack, which takes
//! microseconds. Throws std::runtime_error if this PyTorch lacks one of those functions.
[[nodiscard]] bool isAllocatingProcessState();

//! Takes a sleepable tag off this thread for one allocation, if `isProcessState` returns true. That is called only
//! while such a tag is open.
class ProcessStateScope
{
public:
    explicit ProcessStateScope(bool (*isProcessState)())
    {
        if (detail::isUnderSleepableTag() && isProcessState())
        {
            mTag = detail::exchangeTag(0);
        }
    }

    ProcessStateScope(ProcessStateScope const&) = delete;
    ProcessStateScope& operator=(ProcessStateScope const&) = delete;

    ~ProcessStateScope()
    {
        if (mTag)
        {
            detail::exchangeTag(*mTag);
        }
    }

private:
    std::optional<detail::TagId> mTag;
};

} // namespace tensorhold::shim
