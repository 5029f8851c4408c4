#include "tensorhold/memory/devicePool.h"

#include "core/fail.h"
#include "core/sizeMath.h"
#include "device/context.h"
#include "memory/diagnosis/recorder.h"
#include "memory/pool/inventory.h"
#include "memory/pool/owners.h"
#include "memory/pool/pool.h"
#include "memory/residency/queuedWakes.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/memory/sleep.h"

#include <bit>
#include <utility>
#include <vector>

namespace tensorhold
{
namespace
{

static_assert(DevicePool::kAlignment == detail::pool::kBlockAlignment);

[[noreturn]] void failNoBlock(char const* operation, void const* address)
{
    fail("DevicePool::{}: no live block of this pool contains {:#x}", operation, toAddress(address));
}

std::size_t checkAlignment(char const* operation, std::size_t alignment)
{
    if (alignment > DevicePool::kLargestAlignment || (alignment != 0 && !std::has_single_bit(alignment)))
    {
        fail("DevicePool::{}: the alignment {} is not a power of two up to {}", operation, alignment,
            DevicePool::kLargestAlignment);
    }
    return std::max(alignment, DevicePool::kAlignment);
}

} // namespace

DevicePool::DevicePool(PoolOptions const& options)
    : mPool{std::make_shared<detail::pool::Pool>(options)}
{
    recording::startFromEnvironment();
    detail::pool::addPool(*this);
    recording::follow(*mPool);
}

DevicePool::~DevicePool()
{
    detail::pool::removePool(*this);
    if (mPool->isInherited())
    {
        static_cast<void>(new auto{std::move(mPool)}); // Its pages are the parent's.
        return;
    }
    // A wake on a stream may still be writing to its live blocks.
    if (detail::isAnyTagAsleep())
    {
        cleanUp([] { finishQueuedWakes(std::nullopt); });
    }
    detail::logFailure(
        [this]
        {
            if (auto* const checker = Checker::get())
            {
                checker->forget(mPool.get());
            }
            mPool->stopObserving();
        });
}

void* DevicePool::allocate(std::size_t bytes, StreamRef stream, ArenaId arena)
{
    return toPointer(mPool->allocate(bytes, stream, arena));
}

void* DevicePool::allocateAligned(std::size_t bytes, std::size_t alignment, StreamRef stream, ArenaId arena)
{
    alignment = checkAlignment("allocateAligned", alignment);
    return alignment == kAlignment || bytes == 0
        ? allocate(bytes, stream, arena)
        : toPointer(mPool->allocateSlowly(bytes, stream, arena, UsedBy::kOWN_STREAM, alignment));
}

void* DevicePool::allocateForAnyStream(std::size_t bytes, std::size_t alignment)
{
    alignment = checkAlignment("allocateForAnyStream", alignment);
    if (bytes == 0)
    {
        return nullptr;
    }
    StreamRef quiet;
    try
    {
        quiet = mPool->getQuietStream();
    }
    catch (OutOfMemory const&)
    {
        // A new stream needs GPU memory too, all of which the pool's idle pages may have.
        trim();
        quiet = mPool->getQuietStream();
    }
    return toPointer(mPool->allocateSlowly(bytes, quiet, ArenaId::kDEFAULT, UsedBy::kANY_STREAM, alignment));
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
        // It is only a hint, so no cache is emptied for it.
        auto const timeline = getDevice() < 0 ? Timeline{} : Timeline{stream, getDevice()};
        free(total != 0 ? toPointer(mPool->allocate(total, timeline, ArenaId::kDEFAULT)) : nullptr, stream);
    }
    catch (OutOfMemory const&)
    {
        // The blocks' own allocations will say so, with their own numbers.
    }
}

void DevicePool::free(void* block, StreamRef stream)
{
    mPool->free(toAddress(block), stream);
}

void DevicePool::freeAfterDevice(void* block)
{
    if (auto const device = getDevice(); device >= 0 && block != nullptr && !mPool->isInherited())
    {
        mPool->addUse(toAddress(block), {Milestone::ofDevice(device), Timeline::Key::ofDevice(device), true});
    }
    mPool->free(toAddress(block), StreamRef{});
}

void DevicePool::recordStream(void const* address, StreamRef stream)
{
    if (!detail::pool::addUse(*this, toAddress(address), stream, true))
    {
        failNoBlock("recordStream", address);
    }
}

bool DevicePool::recordUse(void const* address, StreamRef stream)
{
    return detail::pool::addUse(*this, toAddress(address), stream, false);
}

DevicePool::Hold DevicePool::hold(void const* address, HoldOn what)
{
    auto token = std::make_shared<HoldToken>(what == HoldOn::kPAGES);
    if (!mPool->addUse(toAddress(address), {.hold = token}))
    {
        failNoBlock("hold", address);
    }
    // Afterwards, so that a sleep on another thread either sees the hold or is seen here.
    checkAwake("DevicePool::hold", address);
    Hold result;
    result.mToken = std::move(token);
    return result;
}

ArenaId DevicePool::createArena()
{
    return mPool->lock("createArena").parts.freeSpace.createArena();
}

void DevicePool::destroyArena(ArenaId arena)
{
    mPool->destroyArena(arena);
}

void DevicePool::enablePeerAccess(int peer)
{
    mPool->lock("enablePeerAccess").parts.pages.addPeer(peer);
}

void DevicePool::trim(std::size_t keepBytes)
{
    Pressure::makeRoom(shortageOn(getDevice()), Pressure::Stage::kFREED);
    mPool->trim(keepBytes);
}

void DevicePool::setLimit(std::size_t bytes)
{
    mPool->lock("setLimit").parts.supply.setLimit(bytes);
    mPool->trim(bytes);
}

std::size_t DevicePool::getLimit() const
{
    return mPool->lock("getLimit").parts.supply.getLimit();
}

void DevicePool::setPatience(std::chrono::milliseconds patience)
{
    if (patience.count() < 0 || patience > std::chrono::hours{1})
    {
        fail("DevicePool::setPatience: {} ms is not between 0 and an hour", patience.count());
    }
    mPool->lock("setPatience").reclaimer.setPatience(patience);
}

int DevicePool::getDevice() const noexcept
{
    return mPool->getDevice();
}

PoolStats DevicePool::getStats() const
{
    auto const locked = mPool->lock("getStats");
    PoolStats stats;
    locked.parts.accounts.report(stats);
    locked.parts.supply.report(stats);
    locked.reclaimer.report(stats);
    stats.heldBytes = locked.parts.held.getFreedBytes();
    stats.pagesMoved = locked.parts.pages.countMoves();
    return stats;
}

void DevicePool::resetPeaks()
{
    auto const locked = mPool->lock("resetPeaks");
    locked.parts.accounts.resetPeaks(detail::pool::kLIVE_BYTES, detail::pool::kUSED_BYTES);
    locked.parts.accounts.getTags().resetPeaks();
    locked.parts.supply.resetPeak();
}

void DevicePool::validate() const
{
    auto const locked = mPool->lock("validate");
    detail::pool::validateParts(locked.parts);
    locked.trimmer.validate();
}

} // namespace tensorhold
