#include "tensorhold/detail/interop/arrayAllocator.h"

#include "core/forkSafeMutex.h"
#include "device/capture.h"
#include "device/driver.h"
#include "lifetime/timeline.h"
#include "memory/pool/access.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/core/log.h"

#include <unordered_map>

namespace tensorhold::detail
{
namespace
{

//! A destroyed stream's free memory reaches others only behind a fence on the whole device. A program that makes a
//! stream for each job would fill the card before the pool placed one, so one is placed after this many new streams.
constexpr int kNewStreamsBetweenFences = 8;

} // namespace

//! Under the fork-safe mutex of ArrayAllocator.
struct ArrayAllocator::State
{
    //! Of the blocks that are not the legacy stream's. A timeline stays valid after its stream is gone.
    std::unordered_map<void const*, Timeline> timelines;
    std::uint64_t newestStreamId{};
    int newStreams{};

    [[nodiscard]] bool isFenceDue(Timeline const& timeline)
    {
        std::scoped_lock const guard{forkSafeMutex<ArrayAllocator>()};
        // The driver numbers streams in the order of their making.
        if (!timeline.is(Timeline::Kind::kFOREIGN) || timeline.getKey().id <= newestStreamId)
        {
            return false;
        }
        newestStreamId = timeline.getKey().id;
        return ++newStreams % kNewStreamsBetweenFences == 0;
    }
};

ArrayAllocator::ArrayAllocator()
    : mState{std::make_unique<State>()}
{
}

ArrayAllocator::~ArrayAllocator() = default;

void* ArrayAllocator::allocateIfHit(std::size_t bytes, int device, cudaStream_t stream)
{
    return isLegacyStream(stream) && pool::hasProcessPool(device)
        ? toPointer(pool::allocateIfHit(DevicePool::forDevice(device), bytes, stream, ArenaId::kDEFAULT, {}))
        : nullptr;
}

void* ArrayAllocator::allocate(std::size_t bytes, int device, cudaStream_t stream)
{
    auto& devicePool = DevicePool::forDevice(device);
    Timeline timeline{stream, device, UsedBy::kANY_STREAM};
    if (mState->isFenceDue(timeline))
    {
        logFailure([&] { pool::collectIdleMemory(devicePool); });
    }
    auto* const block = toPointer(Pressure::retryIfShort(shortageOn(device),
        [&] { return pool::allocateForFramework(devicePool, bytes, timeline, ArenaId::kDEFAULT); }));
    if (!isLegacyStream(stream))
    {
        std::scoped_lock const guard{forkSafeMutex<ArrayAllocator>()};
        mState->timelines.emplace(block, std::move(timeline));
    }
    return block;
}

bool ArrayAllocator::needsCurrentStream(void const* block) const
{
    std::scoped_lock const guard{forkSafeMutex<ArrayAllocator>()};
    return mState->timelines.contains(block);
}

void ArrayAllocator::free(void* block, int device, cudaStream_t current)
{
    if (isDriverInherited())
    {
        return;
    }
    std::unique_lock guard{forkSafeMutex<ArrayAllocator>()};
    auto const record = mState->timelines.extract(block);
    guard.unlock();
    auto& devicePool = DevicePool::forDevice(device);
    if (record.empty())
    {
        return pool::freeForFramework(devicePool, toAddress(block), StreamRef{});
    }
    auto const& timeline = record.mapped();
    if (timeline.getStream() == current && !isSurelyNotCapturing(current))
    {
        // The graph may reuse it, and keeps it from all else.
        pool::freeForFramework(devicePool, toAddress(block), StreamRef{current});
    }
    else if (timeline.is(Timeline::Kind::kCAPTURE))
    {
        devicePool.freeAfterDevice(block);
    }
    else
    {
        pool::freeForFramework(devicePool, toAddress(block), timeline);
    }
}

} // namespace tensorhold::detail
