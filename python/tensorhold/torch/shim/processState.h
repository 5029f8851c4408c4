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

//! Tells whether the allocation in progress is of such memory.
using ProcessStateTest = bool (*)();

//! Gives this thread another tag for one allocation, or leaves it as it is.
class TagOverride
{
public:
    //! Takes a sleepable tag off, if `isProcessState` returns true. That is called only while such a tag is open.
    [[nodiscard]] static TagOverride keepAwake(ProcessStateTest isProcessState)
    {
        return TagOverride{
            detail::isUnderSleepableTag() && isProcessState() ? std::optional<detail::TagId>{0} : std::nullopt};
    }

    //! Puts on `tag`, unless that is 0 or `isProcessState` returns true.
    [[nodiscard]] static TagOverride sleepWith(detail::TagId tag, ProcessStateTest isProcessState)
    {
        return TagOverride{tag != 0 && !isProcessState() ? std::optional{tag} : std::nullopt};
    }

    TagOverride(TagOverride const&) = delete;
    TagOverride& operator=(TagOverride const&) = delete;

    ~TagOverride()
    {
        if (mOuter)
        {
            detail::exchangeTag(*mOuter);
        }
    }

private:
    explicit TagOverride(std::optional<detail::TagId> tag) noexcept
    {
        if (tag)
        {
            mOuter = detail::exchangeTag(*tag);
        }
    }

    std::optional<detail::TagId> mOuter;
};

} // namespace tensorhold::shim
