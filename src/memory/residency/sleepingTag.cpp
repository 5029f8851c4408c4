#include "memory/residency/sleepingTag.h"

#include "core/invariant.h"
#include "device/context.h"
#include "memory/pool/owners.h"
#include "memory/residency/awakeScope.h"
#include "memory/residency/keptBackups.h"
#include "memory/residency/queuedWakes.h"
#include "memory/residency/zeroBackup.h"
#include "memory/runtime/ledger.h"
#include "tensorhold/core/byteSize.h"

namespace tensorhold
{

using detail::pool::Reservation;

std::atomic<int> detail::gSleepingTags{0};

void holdBack(StreamRef stream, Fences const& fences)
{
    for (auto const& fence : fences)
    {
        // The default streams are those of the current device.
        DeviceGuard const guard{stream.getDevice() >= 0 ? stream.getDevice() : ensureContext()};
        fence->holdBack(stream.get());
    }
}

SleepingTag::SleepingTag(TagId tag)
    : mTag{tag}
{
    ++detail::gSleepingTags;
    tagOf(mTag).isAsleep = true;
}

SleepingTag::~SleepingTag()
{
    detail::logFailure(
        [this]
        {
            auto const inPools = listPages();
            std::ranges::for_each(inPools.pages, &SleepingPages::markAwake);
        });
    tagOf(mTag).isAsleep = false;
    --detail::gSleepingTags;
}

SleepingTag::InPools SleepingTag::listPages()
{
    InPools inPools;
    for (auto& pages : mPages)
    {
        if (auto pool = pages.keepPool())
        {
            inPools.pools.push_back(std::move(pool));
            inPools.pages.push_back(&pages);
        }
    }
    return inPools;
}

std::size_t SleepingTag::countPageBytes() const
{
    return getTagStats()[mTag - 1].gpu.reservedBytes;
}

std::size_t SleepingTag::prepareSleep(BackingStore const& store, char const* operation)
{
    TagStats outside;
    addLedgerUsage(mTag, std::nullopt, outside);
    if (outside.gpu.liveBytes != 0)
    {
        fail("{}: the tag {} has {} of GPU memory that is not from a DevicePool, such as shareable, multicast "
             "and gpuSync tensors; allocate those outside the tag",
            operation, describeTag(mTag), formatByteSize(outside.gpu.liveBytes));
    }
    auto* const checker = Checker::get();
    auto const pools = detail::pool::listPools();
    for (auto const& pool : pools)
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
            mPages.emplace_back(*pool, mTag, std::move(reservations));
        }
    }
    auto const pageBytes = countPageBytes();
    AwakeScope::awaitAll(mTag);
    if (!mPages.empty())
    {
        awaitAllDevices(operation);
    }
    finishQueuedWakes(mTag);
    if (checker != nullptr)
    {
        checker->checkGuardsOf(mTag);
    }
    for (auto& pages : mPages)
    {
        pages.survey(operation);
        auto const device = pages.getPool().getDevice();
        auto backup = store ? takeKeptBackup(mTag, device) : makeZeroBackup(device);
        pages.setBackup(backup ? std::move(backup) : store(device, mTag));
    }
    dropKeptBackups(mTag);
    return pageBytes;
}

void SleepingTag::completeSleep() noexcept
{
    for (auto& pages : mPages)
    {
        if (auto const pool = pages.keepPool())
        {
            detail::logFailure(
                [&]
                {
                    pages.releaseEvicted();
                    pages.returnToDriver();
                });
        }
    }
}

std::size_t SleepingTag::resumeSleep(bool keepsContents, char const* operation)
{
    auto const pageBytes = countPageBytes();
    auto const inPools = listPages();
    for (auto* const pages : inPools.pages)
    {
        pages->evictAgain();
        pages->survey(operation, std::chrono::steady_clock::now());
        if (!keepsContents)
        {
            pages->setBackup(makeZeroBackup(pages->getPool().getDevice()));
        }
    }
    return pageBytes;
}

void SleepingTag::completeWake(
    InPools const& inPools, std::vector<std::unique_ptr<Backup::Restore>> restores, std::optional<StreamRef> stream)
{
    auto* const checker = Checker::get();
    std::vector<Fences> queued(restores.size());
    for (std::size_t index = 0; index < restores.size(); ++index)
    {
        auto& restore = restores[index];
        if (restore && stream && checker == nullptr)
        {
            queued[index] = restore->placeFences();
            if (inPools.pages[index]->protectContents(queued[index]))
            {
                holdBack(*stream, queued[index]);
                continue;
            }
        }
        if (restore)
        {
            restore->finish();
            restore.reset();
        }
    }
    if (checker != nullptr)
    {
        checker->renewGuardsOf(mTag);
    }

    for (std::size_t index = 0; index < restores.size(); ++index)
    {
        auto const device = inPools.pages[index]->getPool().getDevice();
        auto backup = inPools.pages[index]->takeBackup();
        // If either fails, the restore's end waits for it, and the backup is dropped.
        detail::logFailure(
            [&]
            {
                if (restores[index])
                {
                    addQueuedWake(
                        {mTag, device, std::move(queued[index]), std::move(backup), std::move(restores[index])});
                }
                else
                {
                    keepBackup(mTag, device, std::move(backup));
                }
            });
    }
}

void SleepingTag::evictAgain()
{
    auto const inPools = listPages();
    std::ranges::for_each(inPools.pages, &SleepingPages::evictAgain);
}

void SleepingTag::validate()
{
    require(tagOf(mTag).isAsleep && detail::isAnyTagAsleep(), "a sleeping tag is marked as such");
    auto const inPools = listPages();
    std::ranges::for_each(inPools.pages, &SleepingPages::validate);
}

} // namespace tensorhold
