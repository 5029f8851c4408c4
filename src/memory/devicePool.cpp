#include "tensorhold/memory/devicePool.h"

#include "core/fail.h"
#include "core/sizeMath.h"
#include "device/context.h"
#include "memory/pool/owners.h"
#include "memory/pool/poolCore.h"
#include "memory/useGeneration.h"
#include "memory/uses.h"
#include "tensorhold/memory/sleep.h"

#include <utility>
#include <vector>

namespace tensorhold
{
namespace
{

static_assert(DevicePool::kAlignment == detail::pool::kBlockAlignment);

detail::pool::Address toAddress(void const* pointer) noexcept
{
    return reinterpret_cast<detail::pool::Address>(pointer);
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
        detail::logFailure([&] { core->dropHold(mBlock, mWhat); });
    }
}

DevicePool::DevicePool(PoolOptions const& options)
    : mCore{std::make_shared<detail::pool::PoolCore>(options)}
{
    recording::startFromEnvironment();
    detail::pool::addPool(*this);
    mCore->followRecorder();
}

DevicePool::~DevicePool()
{
    detail::pool::removePool(*this);
    if (mCore->isInherited())
    {
        static_cast<void>(new auto{std::move(mCore)}); // Its pages are the parent's.
        return;
    }
    ++gUseGeneration;
    detail::logFailure([this] { mCore->stopWatching(); });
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
        auto const size = roundUp(std::min(bytes, detail::pool::kLargestBlock), kAlignment);
        total = std::min(
            total + (detail::pool::classOf(size) == detail::pool::kLARGE ? size : 0), detail::pool::kLargestBlock);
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
    if (getDevice() >= 0)
    {
        releaseOverdue();
    }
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
