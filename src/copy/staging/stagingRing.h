#pragma once

#include "device/fence.h"
#include "tensorhold/core/byteSize.h"

#include <cstddef>
#include <memory>

namespace tensorhold
{

//! One slot of the process's ring of pinned memory, on loan for one piece of a copy on one stream.
//!
//! A stream never holds more slots than it leaves, so one that is held up cannot starve the others. It waits only for
//! its own work. Where it can have no slot, as at the pinned limit, it gets heap memory, which the driver stages.
class StagingSlot
{
public:
    static constexpr std::size_t kBytes = 2 * kMiB;
    static constexpr std::size_t kSlots = 64;

    //! `device` must be current. The stream's work takes turns among `share` slots.
    StagingSlot(CUstream stream, int device, std::size_t share);
    StagingSlot(StagingSlot const&) = delete;
    StagingSlot& operator=(StagingSlot const&) = delete;
    //! The slot is not used again until the work that was announced is done.
    ~StagingSlot();

    [[nodiscard]] void* data() const noexcept
    {
        return mHeap ? mHeap.get() : mPinned;
    }

    //! Says that the work queued on the stream so far uses the slot. If this throws, that work is done.
    void announceUse();

    //! Blocks the host until that work is done.
    void wait() const;

private:
    CUstream mStream;
    int mDevice;
    void* mPinned{};
    std::unique_ptr<std::byte[]> mHeap; // NOLINT(modernize-avoid-c-arrays)
    std::shared_ptr<Fence> mFence;
};

} // namespace tensorhold
