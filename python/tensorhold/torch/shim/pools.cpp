// Private pools: those of graphs, and MemPool.

#include "allocator.h"

#include <algorithm>

namespace tensorhold::shim
{
namespace
{

//! The allocator that a MemPool was given. NCCL registers the segments that it hears of through the history.
class Source final : public framework::SegmentSource
{
public:
    Source(std::shared_ptr<caching::CUDAAllocator> allocator, c10::MempoolId_t pool, History& history)
        : mAllocator{std::move(allocator)}
        , mPool{std::move(pool)}
        , mHistory{history}
    {
    }

    void* allocate(std::size_t bytes, framework::Stream stream) override
    {
        auto* const segment = mAllocator->raw_alloc(bytes);
        if (segment == nullptr)
        {
            // A failed cudaMalloc leaves an error behind, which the next launch would report.
            static_cast<void>(cudaGetLastError());
            return nullptr;
        }
        mHistory.record(History::Action::SEGMENT_ALLOC, {segment, bytes, bytes, stream, mPool});
        return segment;
    }

    void free(void* segment, std::size_t bytes, framework::Stream stream) override
    {
        mHistory.record(History::Action::SEGMENT_FREE, {segment, bytes, bytes, stream, mPool});
        mAllocator->raw_delete(segment);
    }

private:
    std::shared_ptr<caching::CUDAAllocator> mAllocator;
    c10::MempoolId_t mPool;
    History& mHistory;
};

struct Checkpoint : caching::AllocatorState
{
    c10::MempoolId_t pool;
    std::vector<framework::Allocation> allocations;
};

} // namespace

void Allocator::createOrIncrefPool(Device device, PoolId pool, std::shared_ptr<CUDAAllocator> source)
{
    mGpu.retainPool(
        checked(device), pool, source ? std::make_shared<Source>(std::move(source), pool, mHistory) : nullptr);
}

void Allocator::releasePool(Device device, PoolId pool)
{
    mGpu.releasePool(device, pool);
}

int Allocator::getPoolUseCount(Device device, PoolId pool)
{
    return mGpu.getUserCount(checked(device), pool);
}

void Allocator::setUseOnOOM(Device device, PoolId pool, bool isLending)
{
    mGpu.setLending(device, pool, isLending);
}

void Allocator::setNoSplit(Device device, PoolId pool)
{
    mGpu.setUnsplit(checked(device), pool);
}

void Allocator::beginAllocateToPool(Device device, PoolId pool, std::function<bool(cudaStream_t)> filter)
{
    mGpu.beginRoute(currentStream(checked(device)), pool, std::move(filter));
}

void Allocator::endAllocateToPool(Device device, PoolId pool)
{
    mGpu.endRoute(checked(device), pool);
}

bool Allocator::checkPoolLiveAllocations(Device device, PoolId pool, std::unordered_set<void*> const& expected)
{
    auto const live = mGpu.listLive(checked(device), pool);
    return live.size() == expected.size()
        && std::ranges::all_of(
            live, [&](framework::Allocation const& allocation) { return expected.contains(allocation.address); });
}

std::shared_ptr<caching::AllocatorState> Allocator::getCheckpointState(Device device, PoolId pool)
{
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->pool = pool;
    checkpoint->allocations = mGpu.listLive(checked(device), pool);
    return checkpoint;
}

caching::CheckpointDelta Allocator::setCheckpointPoolState(
    Device device, std::shared_ptr<caching::AllocatorState> state)
{
    auto const* const checkpoint = dynamic_cast<Checkpoint const*>(state.get());
    TORCH_CHECK(checkpoint != nullptr, "this is not a checkpoint of Tensorhold's allocator");
    auto const before = mGpu.restore(checked(device), checkpoint->pool, checkpoint->allocations);
    caching::CheckpointDelta delta;
    for (auto const& allocation : before)
    {
        mHistory.record(History::Action::FREE_REQUESTED, allocation);
        mHistory.record(History::Action::FREE_COMPLETED, allocation);
        delta.ptrs_freed.push_back(allocation.address);
    }
    for (auto const& allocation : checkpoint->allocations)
    {
        mHistory.record(
            History::Action::ALLOC, allocation, std::static_pointer_cast<c10::GatheredContext>(allocation.context));
        delta.dataptrs_allocd.emplace_back(
            allocation.address, allocation.address, raw_deleter(), c10::Device{c10::kCUDA, device});
    }
    return delta;
}

} // namespace tensorhold::shim
