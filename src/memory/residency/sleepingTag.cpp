#include "memory/residency/sleepingTag.h"

#include "core/fail.h"
#include "memory/pool/owners.h"
#include "memory/residency/awakeScope.h"
#include "memory/residency/keptBackups.h"
#include "memory/runtime/ledger.h"
#include "memory/runtime/ownStream.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/sleep.h"

namespace tensorhold
{

using detail::pool::Pool;
using detail::pool::Reservation;

std::atomic<int> detail::gSleepingTags{0};

SleepingTag::SleepingTag(TagId tag)
    : mTag{tag}
{
    ++detail::gSleepingTags;
    tagOf(mTag).isAsleep = true;
}

SleepingTag::~SleepingTag()
{
    detail::logFailure([this] { forEachReservation(&Reservation::wake); });
    tagOf(mTag).isAsleep = false;
    --detail::gSleepingTags;
}

void SleepingTag::forEachPool(std::function<void(Pool&, InPool&)> const& visit)
{
    for (auto& each : mPools)
    {
        if (auto const pool = each.pool.lock())
        {
            visit(*pool, each);
        }
    }
}

void SleepingTag::forEachReservation(void (Reservation::*step)())
{
    forEachPool([step](Pool& /*pool*/, InPool& each) { std::ranges::for_each(each.reservations, step); });
}

std::size_t SleepingTag::countPageBytes() const
{
    return getTagStats()[mTag - 1].gpu.reservedBytes;
}

std::size_t SleepingTag::prepare(BackingStore const& store)
{
    TagStats outside;
    addLedgerUsage(mTag, std::nullopt, outside);
    if (outside.gpu.liveBytes != 0)
    {
        fail("sleep: the tag {} has {} of GPU memory that is not from a DevicePool, such as shareable, multicast "
             "and gpuSync tensors; allocate those outside the tag",
            describeTag(mTag), formatByteSize(outside.gpu.liveBytes));
    }
    auto* const checker = Checker::get();
    for (auto const& pool : detail::pool::listPools())
    {
        if (pool->getDevice() < 0)
        {
            continue;
        }
        if (checker != nullptr)
        {
            checker->drain(pool.get());
        }
        if (auto reservations = Reservation::putToSleep(*pool, mTag); !reservations.empty())
        {
            mPools.push_back({pool, std::move(reservations)});
        }
    }
    auto const pageBytes = countPageBytes();
    AwakeScope::awaitAll(mTag);
    findContents("sleep");
    if (checker != nullptr)
    {
        checker->checkGuardsOf(mTag);
    }
    if (store)
    {
        forEachPool(
            [&](Pool& pool, InPool& each)
            {
                auto kept = takeKeptBackup(mTag, pool.getDevice());
                each.backup = kept ? std::move(kept) : store(pool.getDevice(), mTag);
                each.backup->save(each.contents);
            });
    }
    dropKeptBackups(mTag);
    return pageBytes;
}

void SleepingTag::findContents(char const* operation)
{
    if (!mPools.empty())
    {
        awaitAllDevices(operation);
    }
    forEachPool(
        [operation](Pool& pool, InPool& each)
        {
            pool.settle(operation);
            // An alias that is found to be unused now need not come back at the wake.
            DeviceFences deviceFences;
            pool.lock(operation).parts.pages.pollAliases(deviceFences);
            std::vector<Range> ranges;
            for (auto const& reservation : each.reservations)
            {
                std::ranges::copy(reservation->listContents(), std::back_inserter(ranges));
            }
            each.contents = joinAdjacent(std::move(ranges));
        });
}

void SleepingTag::evict()
{
    forEachReservation(&Reservation::evict);
}

void SleepingTag::restore()
{
    forEachReservation(&Reservation::restore);
}

void SleepingTag::release(bool keepsContents)
{
    mIsReleased = true;
    forEachPool(
        [keepsContents](Pool& /*pool*/, InPool& each)
        {
            if (!keepsContents)
            {
                each.backup.reset();
            }
            for (auto const& reservation : each.reservations)
            {
                detail::logFailure([&] { reservation->releaseEvicted(); });
            }
        });
}

void SleepingTag::wake()
{
    auto const fill = [](Pool const& pool, InPool const& each)
    {
        if (each.backup)
        {
            each.backup->restore(each.contents);
            return;
        }
        OwnStream const stream{pool.getDevice()};
        for (auto const range : each.contents)
        {
            check(driver().memsetD8Async(range.begin, 0, range.size(), stream.get()), "cuMemsetD8Async");
        }
        stream.finish();
    };
    try
    {
        findContents("wake");
        restore();
        if (mIsReleased)
        {
            forEachPool(fill);
            if (auto* const checker = Checker::get())
            {
                checker->renewGuardsOf(mTag);
            }
        }
    }
    catch (...)
    {
        if (mIsReleased)
        {
            detail::logFailure(
                [this]
                {
                    evict();
                    release(true);
                });
        }
        throw;
    }
    forEachPool(
        [this](Pool& pool, InPool& each)
        {
            if (each.backup)
            {
                detail::logFailure([&] { keepBackup(mTag, pool.getDevice(), std::move(each.backup)); });
            }
        });
}

} // namespace tensorhold
