#include "tensorhold/memory/devicePool.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "device/context.h"
#include "memory/pool/owners.h"
#include "memory/pool/poolCore.h"
#include "memory/useGeneration.h"
#include "memory/uses.h"
#include "tensorhold/memory/sleep.h"

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

namespace tensorhold
{
namespace
{

static_assert(DevicePool::kAlignment == pool::kBlockAlignment);

using ProcessPools = std::vector<std::atomic<DevicePool*>>;

//! Null until forDevice is called, so that asking who owns an address does not load the driver.
std::atomic<ProcessPools*> gProcessPools{nullptr};

//! Under forkSafeMutex<DevicePool>.
std::vector<DevicePool*>& allPools()
{
    static auto& pools = *new std::vector<DevicePool*>;
    return pools;
}

pool::Address toAddress(void const* pointer) noexcept
{
    return reinterpret_cast<pool::Address>(pointer);
}

[[noreturn]] void failNoBlock(char const* operation, void const* address)
{
    fail("DevicePool::{}: no live block of this pool contains {:#x}", operation, toAddress(address));
}

} // namespace

DevicePool::Hold::Hold(Hold&& other) noexcept
    : mPool{std::exchange(other.mPool, nullptr)}
    , mBlock{other.mBlock}
    , mWhat{other.mWhat}
    , mInner{std::move(other.mInner)}
{
}

DevicePool::Hold& DevicePool::Hold::operator=(Hold&& other) noexcept
{
    if (this != &other)
    {
        reset();
        mPool = std::exchange(other.mPool, nullptr);
        mBlock = other.mBlock;
        mWhat = other.mWhat;
        mInner = std::move(other.mInner);
    }
    return *this;
}

DevicePool::Hold::~Hold()
{
    reset();
}

void DevicePool::Hold::reset() noexcept
{
    mInner.reset();
    if (auto* const core = std::exchange(mPool, nullptr))
    {
        logFailure([&] { core->dropHold(mBlock, mWhat); });
    }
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
    made->mCore->joinLedger();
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
                candidate != nullptr && candidate->mCore->owns(toAddress(address)))
            {
                return candidate;
            }
        }
    }
    return nullptr;
}

DevicePool* pool::ownerOf(void const* address)
{
    if (auto* const owner = DevicePool::owning(address))
    {
        return owner;
    }
    std::scoped_lock const guard{forkSafeMutex<DevicePool>()};
    auto const found = std::ranges::find_if(allPools(),
        [&](DevicePool* each) { return each->getDevice() >= 0 && PoolCore::of(*each).owns(toAddress(address)); });
    return found != allPools().end() ? *found : nullptr;
}

std::vector<std::shared_ptr<pool::PoolCore>> pool::listPools()
{
    std::vector<std::shared_ptr<PoolCore>> cores;
    std::scoped_lock const guard{forkSafeMutex<DevicePool>()};
    for (auto* const each : allPools())
    {
        if (!PoolCore::of(*each).isInherited())
        {
            cores.push_back(PoolCore::share(*each));
        }
    }
    return cores;
}

DevicePool& pool::processHostPool()
{
    // A forked child gets one of its own.
    static std::atomic<DevicePool*> current{nullptr};
    auto* existing = current.load();
    if (existing != nullptr && !PoolCore::of(*existing).isInherited())
    {
        return *existing;
    }
    auto made = std::make_unique<DevicePool>(PoolOptions{.pages = PageKind::kHOST, .limit = PoolOptions::kNoLimit});
    PoolCore::of(*made).joinLedger();
    PoolCore::of(*made).keepOffTheRecord();
    return current.compare_exchange_strong(existing, made.get()) ? *made.release() : *existing;
}

bool pool::hasProcessPool(int device) noexcept
{
    auto const* const pools = gProcessPools.load(std::memory_order_acquire);
    return pools != nullptr && static_cast<std::size_t>(device) < pools->size() && (*pools)[device] != nullptr;
}

DevicePool::DevicePool(PoolOptions const& options)
    : mCore{std::make_shared<pool::PoolCore>(options)}
{
    recording::startFromEnvironment();
    {
        std::scoped_lock const guard{forkSafeMutex<DevicePool>()};
        allPools().push_back(this);
    }
    mCore->followRecorder();
}

DevicePool::~DevicePool()
{
    {
        std::scoped_lock const guard{forkSafeMutex<DevicePool>()};
        std::erase(allPools(), this);
    }
    if (mCore->isInherited())
    {
        static_cast<void>(new auto{std::move(mCore)}); // Its pages are the parent's.
        return;
    }
    ++gUseGeneration;
    logFailure([this] { mCore->stopWatching(); });
}

void* DevicePool::allocate(std::size_t bytes, StreamRef stream, ArenaId arena)
{
    return toPointer(mCore->allocate(bytes, stream, arena));
}

void DevicePool::prepare(std::span<std::size_t const> sizes, StreamRef stream)
{
    std::size_t total = 0;
    for (auto const bytes : sizes)
    {
        auto const size = pool::roundUp(std::min(bytes, pool::kLargestBlock), kAlignment);
        total = std::min(total + (pool::classOf(size) == pool::kLARGE ? size : 0), pool::kLargestBlock);
    }
    try
    {
        free(allocate(total, stream), stream);
    }
    catch (OutOfMemory const&)
    {
        // The blocks' own allocations will say so, with their own numbers.
    }
}

void DevicePool::free(void* block, StreamRef stream)
{
    mCore->free(toAddress(block), stream);
}

void DevicePool::recordStream(void const* address, StreamRef stream)
{
    if (!mCore->addUse(toAddress(address), stream, true))
    {
        failNoBlock("recordStream", address);
    }
}

bool DevicePool::recordUse(void const* address, StreamRef stream)
{
    return mCore->addUse(toAddress(address), stream, false);
}

DevicePool::Hold DevicePool::hold(void const* address, HoldOn what)
{
    Hold result;
    result.mWhat = what;
    result.mBlock = mCore->addHold(toAddress(address), what);
    if (result.mBlock == 0)
    {
        failNoBlock("hold", address);
    }
    result.mPool = mCore.get();
    // Afterwards, so that a sleep on another thread either sees the hold or is seen here.
    checkAwake("DevicePool::hold", address);
    if (mCore->isSubdivided(toAddress(address)))
    {
        result.mInner = logHold(address);
    }
    return result;
}

ArenaId DevicePool::createArena()
{
    return mCore->createArena();
}

void DevicePool::destroyArena(ArenaId arena)
{
    mCore->destroyArena(arena);
}

void DevicePool::enablePeerAccess(int peer)
{
    mCore->enablePeerAccess(peer);
}

void DevicePool::trim(std::size_t keepBytes)
{
    mCore->trim(keepBytes);
}

void DevicePool::setLimit(std::size_t bytes)
{
    mCore->setLimit(bytes);
}

std::size_t DevicePool::getLimit() const
{
    return mCore->getLimit();
}

void DevicePool::setPatience(std::chrono::milliseconds patience)
{
    if (patience.count() < 0 || patience > std::chrono::hours{1})
    {
        fail("DevicePool::setPatience: {} ms is not between 0 and an hour", patience.count());
    }
    mCore->setPatience(patience);
}

int DevicePool::getDevice() const noexcept
{
    return mCore->getDevice();
}

PoolStats DevicePool::getStats() const
{
    return mCore->getStats();
}

void DevicePool::resetPeaks()
{
    mCore->resetPeaks();
}

void DevicePool::validate() const
{
    mCore->validate();
}

} // namespace tensorhold
