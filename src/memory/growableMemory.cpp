#include "tensorhold/memory/growableMemory.h"

#include "core/fail.h"
#include "core/forkWatch.h"
#include "core/sizeMath.h"
#include "device/context.h"
#include "memory/hostPages.h"
#include "memory/pool/owners.h"
#include "memory/pool/poolCore.h"
#include "memory/uses.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/memoryCounters.h"
#include "tensorhold/memory/sleep.h"

#include <mutex>
#include <set>

namespace tensorhold
{
namespace
{

DevicePool& poolFor(MemoryType memory, std::optional<int> device)
{
    if (memory == MemoryType::kGPU)
    {
        checkDevice(device.value_or(0), "GrowableMemory");
        return DevicePool::forDevice(device ? *device : ensureContext());
    }
    if (memory != MemoryType::kCPU)
    {
        // Pinned memory would need a registration for each piece, and one transfer may not span two.
        fail("GrowableMemory: only GPU and CPU memory can grow in place, not {}", getMemoryTypeName(memory));
    }
    return detail::pool::processHostPool();
}

//! The kernel grants host pages at their first touch, and kills the process if it has none then.
void checkHostRoom(std::size_t bytes)
{
    if (auto const shortage = bytes >= kHostCheckInterval ? describeHostShortage(bytes) : ""; !shortage.empty())
    {
        fail<OutOfMemory>(
            "resize: out of memory for {} bytes ({}) of CPU memory: {}", bytes, formatByteSize(bytes), shortage);
    }
}

} // namespace

class GrowableMemory::State
{
public:
    using Leases = std::multiset<std::size_t>;

    State(std::size_t most, DevicePool& pool)
        : core{detail::pool::PoolCore::of(pool)}
        , maxBytes{most}
        , memory{pool.getDevice() >= 0 ? MemoryType::kGPU : MemoryType::kCPU}
        , block{releasingOverdueIfShort(pool.getDevice() >= 0, [&] { return core.addGrowable(most); })}
    {
    }

    State(State const&) = delete;
    State& operator=(State const&) = delete;

    ~State()
    {
        if (!core.isInherited())
        {
            detail::logFailure([this] { core.removeGrowable(block); });
        }
    }

    Leases::iterator add(std::size_t bytes)
    {
        if (core.isInherited())
        {
            failForked("resize");
        }
        std::scoped_lock const guard{mMutex};
        auto const longest = getLongest();
        auto const more = subtractOrZero(bytes, longest);
        checkHostRoom(memory == MemoryType::kCPU ? more : 0);
        core.growTo(block, bytes);
        MemoryCounters::getInstance().allocate(memory, more);
        return mLeases.insert(bytes);
    }

    void remove(Leases::iterator lease)
    {
        if (core.isInherited())
        {
            return;
        }
        std::scoped_lock const guard{mMutex};
        auto const before = getLongest();
        mLeases.erase(lease);
        if (auto const longest = getLongest(); longest < before)
        {
            MemoryCounters::getInstance().deallocate(memory, before - longest);
            core.shrinkTo(block, longest);
        }
    }

    detail::pool::PoolCore& core;
    std::size_t maxBytes;
    MemoryType memory;
    detail::pool::Address block;

private:
    [[nodiscard]] std::size_t getLongest() const noexcept
    {
        return mLeases.empty() ? 0 : *mLeases.rbegin();
    }

    std::mutex mMutex;
    Leases mLeases;
};

GrowableMemory::GrowableMemory(std::size_t maxBytes, MemoryType memory, std::optional<int> device)
    : GrowableMemory{maxBytes, poolFor(memory, device)}
{
}

GrowableMemory::GrowableMemory(std::size_t maxBytes, DevicePool& pool)
    : mState{std::make_shared<State>(maxBytes, pool)}
{
}

GrowableMemory::Lease GrowableMemory::lease(std::size_t bytes) const
{
    if (bytes > mState->maxBytes)
    {
        fail("GrowableMemory: {} bytes are above the reserved maximum of {}", bytes, mState->maxBytes);
    }
    checkAwake("resizing", data());
    auto const lease = releasingOverdueIfShort(getDevice() >= 0, [&] { return mState->add(bytes); });
    return {data(),
        [state = mState, lease](void const* /*same*/) mutable
        {
            detail::logFailure([&] { state->remove(lease); });
            state.reset();
        }};
}

void* GrowableMemory::data() const noexcept
{
    return toPointer(mState->block);
}

std::size_t GrowableMemory::getMaxBytes() const noexcept
{
    return mState->maxBytes;
}

MemoryType GrowableMemory::getMemoryType() const noexcept
{
    return mState->memory;
}

int GrowableMemory::getDevice() const noexcept
{
    return mState->core.getDevice();
}

} // namespace tensorhold
