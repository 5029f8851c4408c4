#include "copy/streaming/groupStore.h"

#include "copy/backup/packedRestore.h"
#include "copy/backup/packedSave.h"
#include "core/sizeMath.h"

#include <algorithm>

namespace tensorhold::streaming
{

GroupStore::GroupStore(DevicePool& pool, std::span<std::size_t const> sizes, std::size_t granularity)
    : mPool{pool}
    , mLargestGroup{roundUp(sizes.empty() ? 0 : std::ranges::max(sizes), granularity)}
    , mGroups(sizes.size())
    , mViews{pool.getDevice(), sizes}
    , mRing{pool.getDevice()}
{
}

GroupStore::~GroupStore()
{
    settleForGood();
}

void GroupStore::settleForGood() noexcept
{
    bool isSettled = false;
    cleanUp(
        [&]
        {
            DeviceGuard const guard{mPool.getDevice()};
            settle();
            isSettled = true;
        });
    if (!isSettled)
    {
        cleanUp([this] { Fence::awaitDevice(mPool.getDevice()); });
    }
}

void GroupStore::settle()
{
    mRing.drain();
    for (auto const& group : mGroups)
    {
        if (group.slot)
        {
            group.slot->lastUse.await();
        }
    }
}

void GroupStore::vacate(BudgetPlan const& plan, std::span<Demand const> demands)
{
    // A slot can grow in place. One that is to shrink is made anew.
    auto const findKeptSlot = [&](std::size_t number) -> Slot*
    {
        auto const slot = mSharedSlots.find(number);
        auto const planned = plan.slotBytes.find(number);
        bool const isKept = slot != mSharedSlots.end() && planned != plan.slotBytes.end()
            && slot->second->plannedBytes <= planned->second;
        return isKept ? slot->second.get() : nullptr;
    };
    auto const bytesBefore = countGpuBytes();
    for (std::size_t index = 0; index < mGroups.size(); ++index)
    {
        auto const& group = mGroups[index];
        bool const stays
            = plan.isResident[index] ? group.isResident : group.slot.get() == findKeptSlot(demands[index].slot);
        if (group.slot && !stays)
        {
            tryProvideStaging(plan, bytesBefore);
            evict(index);
        }
    }
    std::erase_if(mSharedSlots, [&](auto const& entry) { return findKeptSlot(entry.first) == nullptr; });
    if (plan.ringBytes != mPlannedRingBytes)
    {
        settle();
        mRingPages.reset();
        mPlannedRingBytes = plan.ringBytes;
    }
}

void GroupStore::occupy(BudgetPlan const& plan, std::span<Demand const> demands, bool keepsCopies)
{
    mKeepsCopies = keepsCopies;
    for (std::size_t index = 0; index < mGroups.size(); ++index)
    {
        auto& group = mGroups[index];
        auto const number = demands[index].slot;
        if (!group.slot && plan.isResident[index])
        {
            group.slot = std::make_shared<Slot>(mPool, demands[index].bytes);
            group.slot->plannedBytes = demands[index].bytes;
            group.isResident = true;
        }
        else if (!plan.isResident[index])
        {
            if (!mSharedSlots.contains(number))
            {
                mSharedSlots.emplace(number, std::make_shared<Slot>(mPool, mLargestGroup));
            }
            group.slot = mSharedSlots.at(number);
            group.slot->plannedBytes = plan.slotBytes.at(number);
        }
    }
    // The pages are taken now, before an allocator that keeps a cache finds them free.
    provideRing(mPlannedRingBytes);
    for (std::size_t index = 0; index < mGroups.size(); ++index)
    {
        if (auto const& group = mGroups[index]; !group.isResident)
        {
            grow(group.slot->pages, group.slot->plannedBytes);
            mViews.map(index, group.slot->pages);
        }
        else if (group.packed)
        {
            prepare(index);
        }
    }
}

void GroupStore::evict(std::size_t group)
{
    auto& slot = *mGroups[group].slot;
    save(group);
    slot.lastUse.await();
    if (slot.occupant == group)
    {
        slot.occupant.reset();
    }
    mViews.unmap(group);
    mGroups[group].slot.reset();
    mGroups[group].isResident = false;
}

void GroupStore::provideRing(std::size_t bytes)
{
    if (bytes != 0 && !mRingPages)
    {
        mRingPages.emplace(mPool, mPlannedRingBytes);
        ++mRings;
    }
    if (mRingPages)
    {
        grow(*mRingPages, bytes);
    }
}

void GroupStore::tryProvideStaging(BudgetPlan const& plan, std::size_t mostGpuBytes)
{
    if (!getRingMemory().empty() || plan.ringBytes == 0 || countGpuBytes() + plan.leastRingBytes > mostGpuBytes)
    {
        return;
    }
    mRingPages.reset();
    mPlannedRingBytes = plan.ringBytes;
    try
    {
        provideRing(plan.leastRingBytes);
    }
    catch (OutOfMemory const&)
    {
        // Another has taken the pages, so one more group leaves unpacked.
        mRingPages.reset();
    }
}

std::byte* GroupStore::provideKeyMemory()
{
    provideRing(mPlannedRingBytes);
    if (!mRingPages)
    {
        fail("WeightStreamer: an earlier error has left no staging; set the budget again");
    }
    return mRingPages->getMemory().data();
}

void GroupStore::grow(PageSet& pages, std::size_t bytes)
{
    if (pages.getMemory().size() < bytes)
    {
        pages.growTo(bytes);
        mPeakGpuBytes = std::max(mPeakGpuBytes, countGpuBytes());
    }
}

Slot& GroupStore::prepare(std::size_t group)
{
    auto& slot = *mGroups[group].slot;
    if (slot.occupant == group)
    {
        return slot;
    }
    provideRing(mPlannedRingBytes);
    grow(slot.pages, slot.plannedBytes);
    mViews.map(group, slot.pages);
    if (mGroups[group].isResident)
    {
        fillResident(group);
    }
    else if (slot.occupant)
    {
        save(*slot.occupant);
    }
    return slot;
}

void GroupStore::fillResident(std::size_t group)
{
    auto& packed = mGroups[group].packed;
    if (packed)
    {
        mRing.drain();
        PackedRestore restore{*packed, {getAddresses(group)}, 0, getRingMemory()};
        restore.queueBelow(kAllAddresses.end);
        restore.finish();
    }
    else
    {
        OwnStream stream{mPool.getDevice()};
        stream.zero(getAddresses(group));
        stream.finish();
    }
    // Nobody has to tell us of writes to a resident group. A later save finds them by the fingerprints.
    mGroups[group].slot->occupant = group;
    mGroups[group].isSaved = false;
    if (!mKeepsCopies)
    {
        packed.reset();
    }
}

void GroupStore::save(std::size_t group)
{
    auto& [slot, isResident, packed, isSaved, saves] = mGroups[group];
    if (isSaved)
    {
        return;
    }
    slot->lastUse.await();
    mRing.drain();
    if (!packed)
    {
        // NOLINTNEXTLINE(modernize-make-unique): it is an aggregate that cannot move.
        packed.reset(new SavedPieces{mPool.getDevice(), PinnedArena{mHostBytes}});
    }
    PackedSave save{*packed, {getAddresses(group)}, 0, getRingMemory()};
    while (save.advance() != kAllAddresses.end)
    {
    }
    isSaved = true;
    ++saves;
}

void GroupStore::markWritten(std::size_t group) noexcept
{
    mGroups[group].isSaved = false;
}

SavedPieces const* GroupStore::findPacked(std::size_t group) const noexcept
{
    return mGroups[group].isSaved ? mGroups[group].packed.get() : nullptr;
}

std::span<std::byte> GroupStore::getRingMemory() const noexcept
{
    auto const memory = mRingPages ? mRingPages->getMemory() : std::span<std::byte>{};
    return memory.empty() ? memory : memory.subspan(kernels::kKeyBytes);
}

std::size_t GroupStore::countGpuBytes() const noexcept
{
    auto bytes = mRingPages ? mRingPages->getMemory().size() : 0;
    for (auto const& group : mGroups)
    {
        bytes += group.isResident ? group.slot->pages.getMemory().size() : 0;
    }
    for (auto const& [number, slot] : mSharedSlots)
    {
        bytes += slot->pages.getMemory().size();
    }
    return bytes;
}

void GroupStore::report(StreamerStats& stats) const noexcept
{
    stats.gpuBytes = countGpuBytes();
    stats.peakGpuBytes = mPeakGpuBytes;
    stats.hostBytes = mHostBytes;
    for (std::size_t index = 0; index < mGroups.size(); ++index)
    {
        (mGroups[index].isResident ? stats.residentBytes : stats.streamedBytes) += getAddresses(index).size();
    }
}

} // namespace tensorhold::streaming
