#pragma once

#include "copy/streamScope.h"
#include "tensorhold/core/byteSize.h"

#include <cstddef>
#include <memory>

namespace tensorhold
{

//! One slot of the process's ring of pinned memory, on loan for one piece of a copy on one stream.
//!
//! A stream never holds more slots than remain for the others, so one that is held up cannot starve the others. A slot
//! may come with earlier work of the same stream, which the host must wait for before it writes.
class StagingSlot
{
public:
    static constexpr std::size_t kBytes = 4 * kMiB;
    static constexpr std::size_t kSlots = 32;
    static constexpr std::size_t kMostPerStream = kSlots / 2;

    //! `device` must be current. A stream that holds `share` slots gets no further one.
    //! Where the stream can have no slot, as at the pinned limit, this holds nothing or, if
    //! `isNeeded`, heap memory, which the driver stages.
    StagingSlot(CUstream stream, int device, std::size_t share, bool isNeeded);
    StagingSlot(StagingSlot const&) = delete;
    StagingSlot& operator=(StagingSlot const&) = delete;
    ~StagingSlot();

    [[nodiscard]] void* data() const noexcept
    {
        return mHeap ? mHeap.get() : mPinned;
    }

    [[nodiscard]] bool isPinned() const noexcept
    {
        return mPinned != nullptr;
    }

    //! Says that the work queued on the stream so far uses the slot. If this throws, that work is done.
    void announceUse();

    //! True once that work is done.
    [[nodiscard]] bool isReady() const
    {
        return !mFence || mFence->hasPassed();
    }

    void wait() const;

    //! As announceUse and wait, without an event.
    void finishUse(StreamScope const& scope);

private:
    CUstream mStream;
    int mDevice;
    unsigned long long mOwner{};
    void* mPinned{};
    std::unique_ptr<std::byte[]> mHeap; // NOLINT(modernize-avoid-c-arrays)
    std::shared_ptr<Fence> mFence;
};

} // namespace tensorhold
