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

struct ArrayAllocator::State
{
    CurrentStream currentStream;

    // The rest is under the fork-safe mutex of ArrayAllocator.

    //! Of the blocks that are not the legacy stream's. A timeline stays valid after its stream is gone.
    std::unordered_map<void const*, Timeline> timelines{};
    std::uint64_t newestStreamId{};
    int newStreams{};

    void* record(Address block, Timeline timeline)
    {
        if (block != 0 && !isLegacyStream(timeline.getStream()))
        {
            std::scoped_lock const guard{forkSafeMutex<ArrayAllocator>()};
            timelines.emplace(toPointer(block), std::move(timeline));
        }
        return toPointer(block);
    }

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

ArrayAllocator::ArrayAllocator(CurrentStream currentStream)
    : mState{std::make_unique<State>(State{std::move(currentStream)})}
{
}

ArrayAllocator::~ArrayAllocator() = default;

void* ArrayAllocator::allocateIfHit(std::size_t bytes, int device, cudaStream_t stream)
{
    if (!pool::hasProcessPool(device))
    {
        return nullptr;
    }
    auto& devicePool = DevicePool::forDevice(device);
    if (isLegacyStream(stream))
    {
        return toPointer(pool::allocateIfHit(devicePool, bytes, stream, ArenaId::kDEFAULT, {}));
    }
    Timeline timeline{stream, device, UsedBy::kANY_STREAM};
    auto const block = pool::allocateIfHit(devicePool, bytes, timeline);
    return mState->record(block, std::move(timeline));
}

void* ArrayAllocator::allocate(std::size_t bytes, int device, cudaStream_t stream)
{
    auto& devicePool = DevicePool::forDevice(device);
    Timeline timeline{stream, device, UsedBy::kANY_STREAM};
    if (mState->isFenceDue(timeline))
    {
        logFailure([&] { pool::collectIdleMemory(devicePool); });
    }
    auto const block = Pressure::retryIfShort(
        shortageOn(device), [&] { return pool::allocateForFramework(devicePool, bytes, timeline, ArenaId::kDEFAULT); });
    return mState->record(block, std::move(timeline));
}

void ArrayAllocator::free(void* block, int device)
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
    if (auto* const current = mState->currentStream(device);
        timeline.getStream() == current && !isSurelyNotCapturing(current))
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
