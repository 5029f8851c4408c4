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
//! an older fence would not cover the work of milestones made since, unless those ask for a newer one.
class DeviceFences
{
public:
    //! The memory for which a fence may be placed.
    enum class For : std::uint8_t
    {
        kNOTHING,
        //! All but what was freed without an event, by a framework or on a foreign stream. Other allocators touch the
        //! whole device for that only when they are out of memory or told to, so a program may have a capture in
        //! progress that the library cannot know of.
        kOWN_MEMORY,
        kALL_MEMORY,
    };

    explicit DeviceFences(For allowed = For::kALL_MEMORY)
        : mAllowed{allowed}
    {
    }

    //! Null if none can be placed now. A fence whose number is below `newerThan` is placed anew.
    [[nodiscard]] std::shared_ptr<Fence> of(int device, std::uint64_t newerThan = 0);

    //! The same for memory that was freed without an event. Once a fence was placed for other memory, that gets one
    //! too.
    [[nodiscard]] std::shared_ptr<Fence> forSilentFree(int device, std::uint64_t newerThan);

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

//! Blocks the host until the work queued so far is done, on every device that the process has started. Throws Error,
//! naming `operation`, during a capture.
void awaitAllDevices(char const* operation);

} // namespace tensorhold
