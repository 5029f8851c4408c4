#pragma once

#include "device/fence.h"

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace tensorhold
{

using Fences = std::vector<std::shared_ptr<Fence>>;

//! True if a fence for the whole of `device` would ruin a capture that the library knows of.
[[nodiscard]] bool hasKnownCapture(int device);

//! Numbers the fences. Draw a number just before placing one: it then lies behind the work of all with a lower number,
//! as far as that is on the same stream or device.
[[nodiscard]] std::uint64_t drawFenceNumber() noexcept;

//! Places the fences that cover a whole device, at most one for each device. Such a fence ruins any capture in
//! progress, so none is placed while the library knows of one. Make a new object for each look at what has finished:
//! an older fence would not cover the work of milestones made since.
class DeviceFences
{
public:
    //! The memory for which a fence may be placed.
    enum class For : std::uint8_t
    {
        kNOTHING,
        //! All but what a framework has freed. Its own allocator touches the whole device only when it is out of memory
        //! or told to, so its programs may have a capture in progress that the library cannot know of.
        kOWN_MEMORY,
        kALL_MEMORY,
    };

    explicit DeviceFences(For allowed = For::kALL_MEMORY)
        : mAllowed{allowed}
    {
    }

    //! Null if none can be placed now.
    [[nodiscard]] std::shared_ptr<Fence> of(int device);

    //! The same for memory that a framework has freed. A fence that was placed for other memory serves it too.
    [[nodiscard]] std::shared_ptr<Fence> forFramework(int device);

    //! That of the fence which one of those two has returned.
    [[nodiscard]] std::uint64_t getFenceNumber(int device) const
    {
        return mFences.at(device).number;
    }

private:
    struct NumberedFence
    {
        std::uint64_t number;
        std::shared_ptr<Fence> fence;
    };

    For mAllowed;
    std::map<int, NumberedFence> mFences;
};

//! Blocks the host until the work queued so far is done, on every device that the library has used. Throws Error,
//! naming `operation`, during a capture.
void awaitAllDevices(char const* operation);

} // namespace tensorhold
