#include "tensorhold/detail/interop/arrayAllocator.h"

#include "core/forkSafeMutex.h"
#include "core/sizeMath.h"
#include "device/capture.h"
#include "device/driver.h"
#include "lifetime/timeline.h"
#include "memory/pool/access.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/core/log.h"

#include <unordered_map>
#include <unordered_set>

namespace tensorhold::detail
{
namespace
{

//! A destroyed stream's free memory reaches others only behind a fence on the whole device. A program that makes a
//! stream for each job would fill the card before the pool placed one, so one is placed after this many new streams.
constexpr int kNewStreamsBetweenFences = 8;
constexpr std::size_t kMostSeenStreams = 4096;

//! A size that no pool could serve stays as it is, so that it cannot wrap.
std::size_t roundUpForArrays(std::size_t bytes) noexcept
{
    return bytes > pool::kLargestBlock ? bytes : roundUp(bytes, ArrayAllocator::kAlignment);
}

} // namespace

struct ArrayAllocator::State
{
    CurrentStream currentStream;

    // The rest is under the fork-safe mutex of ArrayAllocator.

    //! Of the blocks that are not the legacy stream's. A timeline stays valid after its stream is gone.
    std::unordered_map<void const*, Timeline> timelines{};
    std::unordered_set<std::uint64_t> seenStreams{};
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
        if (seenStreams.size() == kMostSeenStreams)
        {
            seenStreams.clear();
        }
        if (!timeline.is(Timeline::Kind::kFOREIGN) || !seenStreams.insert(timeline.getKey().id).second)
        {
            return false;
        }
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
    auto const size = roundUpForArrays(bytes);
    void* block{};
    if (isLegacyStream(stream))
    {
        block = toPointer(pool::allocateIfHit(devicePool, size, stream, ArenaId::kDEFAULT, {}));
    }
    else
    {
        Timeline timeline{stream, device, UsedBy::kANY_STREAM};
        auto const address = pool::allocateIfHit(devicePool, size, timeline);
        block = mState->record(address, std::move(timeline));
    }
    // Arrays' sizes keep each other aligned, but the pool's other blocks may lie between them.
    if (toAddress(block) % kAlignment != 0)
    {
        free(std::exchange(block, nullptr), device);
    }
    return block;
}

void* ArrayAllocator::allocate(std::size_t bytes, int device, cudaStream_t stream)
{
    auto& devicePool = DevicePool::forDevice(device);
    Timeline timeline{stream, device, UsedBy::kANY_STREAM};
    if (mState->isFenceDue(timeline))
    {
        logFailure([&] { pool::collectIdleMemory(devicePool); });
    }
    auto const block = Pressure::retryIfShort(shortageOn(device, bytes),
        [&] {
            return pool::allocateForFramework(
                devicePool, roundUpForArrays(bytes), timeline, ArenaId::kDEFAULT, kAlignment);
        });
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
