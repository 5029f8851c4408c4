#include "memory/pool/owners.h"

#include "core/forkSafeMutex.h"
#include "device/context.h"
#include "memory/pool/pool.h"

#include <atomic>

namespace tensorhold
{
namespace
{

using ProcessPools = std::vector<std::atomic<DevicePool*>>;

//! Null until forDevice is called, so that asking who owns an address does not load the driver.
std::atomic<ProcessPools*> gProcessPools{nullptr};

//! Under forkSafeMutex<DevicePool>.
std::vector<DevicePool*>& allPools()
{
    static auto& pools = *new std::vector<DevicePool*>;
    return pools;
}

} // namespace

void detail::pool::addPool(DevicePool& pool)
{
    std::scoped_lock const guard{forkSafeMutex<DevicePool>()};
    allPools().push_back(&pool);
}

void detail::pool::removePool(DevicePool& pool) noexcept
{
    std::scoped_lock const guard{forkSafeMutex<DevicePool>()};
    std::erase(allPools(), &pool);
}

DevicePool& DevicePool::forDevice(int device)
{
    checkDevice(device, "DevicePool::forDevice");
    static auto& pools = *new ProcessPools(driverStatus().deviceCount);
    auto* existing = pools[device].load(std::memory_order_acquire);
    if (existing != nullptr)
    {
        return *existing;
    }
    gProcessPools.store(&pools, std::memory_order_release);
    auto made = std::make_unique<DevicePool>(PoolOptions{.device = device});
    made->mPool->lock("forDevice").parts.accounts.getTags().joinLedger();
    return pools[device].compare_exchange_strong(existing, made.get(), std::memory_order_acq_rel) ? *made.release()
                                                                                                  : *existing;
}

DevicePool* DevicePool::owning(void const* address) noexcept
{
    if (auto const* const pools = gProcessPools.load(std::memory_order_acquire))
    {
        for (auto const& slot : *pools)
        {
            if (auto* const candidate = slot.load(std::memory_order_acquire);
                candidate != nullptr && candidate->mPool->owns(toDevicePointer(address)))
            {
                return candidate;
            }
        }
    }
    return nullptr;
}

DevicePool* detail::pool::ownerOf(void const* address)
{
    if (auto* const owner = DevicePool::owning(address))
    {
        return owner;
    }
    std::scoped_lock const guard{forkSafeMutex<DevicePool>()};
    auto const found = std::ranges::find_if(allPools(),
        [&](DevicePool* each) { return each->getDevice() >= 0 && Pool::of(*each).owns(toDevicePointer(address)); });
    return found != allPools().end() ? *found : nullptr;
}

std::vector<std::shared_ptr<detail::pool::Pool>> detail::pool::listPools()
{
    std::vector<std::shared_ptr<Pool>> pools;
    std::scoped_lock const guard{forkSafeMutex<DevicePool>()};
    for (auto* const each : allPools())
    {
        if (!Pool::of(*each).isInherited())
        {
            pools.push_back(Pool::share(*each));
        }
    }
    return pools;
}

DevicePool& detail::pool::processHostPool()
{
    // A forked child gets one of its own.
    static std::atomic<DevicePool*> current{nullptr};
    auto* existing = current.load();
    if (existing != nullptr && !Pool::of(*existing).isInherited())
    {
        return *existing;
    }
    auto made = std::make_unique<DevicePool>(PoolOptions{.pages = PageKind::kHOST, .limit = PoolOptions::kNoLimit});
    Pool::of(*made).lock("growable").parts.accounts.getTags().joinLedger();
    Pool::of(*made).stopObserving();
    return current.compare_exchange_strong(existing, made.get()) ? *made.release() : *existing;
}

bool detail::pool::hasProcessPool(int device) noexcept
{
    auto const* const pools = gProcessPools.load(std::memory_order_acquire);
    return pools != nullptr && static_cast<std::size_t>(device) < pools->size() && (*pools)[device] != nullptr;
}

} // namespace tensorhold
