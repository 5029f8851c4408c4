// The order of the steps in a sleep and a wake, over all pools. pool/dormancy.cpp has each pool's part.

#include "tensorhold/memory/sleep.h"

#include "core/fail.h"
#include "core/forkWatch.h"
#include "core/profilerRange.h"
#include "memory/diagnosis/checker.h"
#include "memory/ownStream.h"
#include "memory/pool/owners.h"
#include "memory/pool/poolCore.h"
#include "memory/sleep/awakeScope.h"
#include "memory/sleep/backup.h"
#include "memory/tags/ledger.h"
#include "memory/uses.h"
#include "tensorhold/core/byteSize.h"

#include <list>
#include <map>
#include <mutex>

namespace tensorhold
{

std::atomic<int> detail::gSleepingTags{0};

namespace
{

using detail::pool::PoolCore;

//! The bytes of the GPU pages that the tag has to itself.
std::size_t countOwnPageBytes(TagId tag)
{
    return getTagStats()[tag - 1].gpu.reservedBytes;
}

//! A tag, from the start of its sleep to the end of its wake. Every step can be repeated after a failure.
class Slumber
{
public:
    explicit Slumber(TagId tag)
        : mTag{tag}
    {
        ++detail::gSleepingTags;
        tagOf(mTag).isAsleep = true;
    }

    Slumber(Slumber const&) = delete;
    Slumber& operator=(Slumber const&) = delete;

    ~Slumber()
    {
        forParts([this](PoolCore& core, Part& /*part*/) { core.endDormancy(mTag); });
        tagOf(mTag).isAsleep = false;
        --detail::gSleepingTags;
    }

    //! Changes no page that has contents. Returns the bytes of the pages that the tag had.
    [[nodiscard]] std::size_t prepare(SleepContents contents)
    {
        TagStats outside;
        addLedgerUsage(mTag, std::nullopt, outside);
        if (outside.gpu.liveBytes != 0)
        {
            fail("sleep: the tag {} has {} of GPU memory that is not from a DevicePool, such as shareable, multicast "
                 "and gpuSync tensors; allocate those outside the tag",
                describeTag(mTag), formatByteSize(outside.gpu.liveBytes));
        }
        for (auto const& core : detail::pool::listPools())
        {
            if (core->getDevice() >= 0 && core->beginDormancy(mTag))
            {
                mParts.push_back({core});
            }
        }
        auto const pageBytes = countOwnPageBytes(mTag);
        AwakeScope::awaitAll(mTag);
        await("sleep");
        checking::checkGuardsOf(mTag);
        forParts(
            [&](PoolCore& core, Part& part)
            {
                auto const ranges = core.tidyDormant(mTag);
                if (contents == SleepContents::kKEEP)
                {
                    part.backup.emplace(core.getDevice(), ranges);
                }
            });
        return pageBytes;
    }

    //! Can be undone by remap, since the pages still exist.
    void unmap()
    {
        forParts([this](PoolCore& core, Part& /*part*/) { core.unmapDormant(mTag); });
    }

    void remap()
    {
        forParts([this](PoolCore& core, Part& /*part*/) { core.mapDormant(mTag); });
    }

    //! The point of no return, so it does not fail. A page that the driver does not take goes at the next try or trim.
    void release(SleepContents contents)
    {
        mIsReleased = true;
        forParts(
            [&](PoolCore& core, Part& part)
            {
                if (contents == SleepContents::kDROP)
                {
                    part.backup.reset();
                }
                detail::logFailure([&] { core.releaseDormant(mTag); });
            });
    }

    [[nodiscard]] bool isReleased() const noexcept
    {
        return mIsReleased;
    }

    void wake()
    {
        await("wake");
        try
        {
            forParts([this](PoolCore& core, Part& part) { part.ranges = core.tidyDormant(mTag); });
            remap();
            if (mIsReleased)
            {
                forParts(fill);
                checking::renewGuardsOf(mTag);
            }
        }
        catch (...)
        {
            if (mIsReleased)
            {
                detail::logFailure(
                    [this]
                    {
                        unmap();
                        release(SleepContents::kKEEP);
                    });
            }
            throw;
        }
    }

private:
    struct Part
    {
        std::weak_ptr<PoolCore> core;
        std::optional<Backup> backup{};
        std::vector<detail::pool::Range> ranges{}; //!< To be filled.
    };

    template <typename Visit>
    void forParts(Visit const& visit)
    {
        for (auto& part : mParts)
        {
            if (auto const core = part.core.lock())
            {
                visit(*core, part);
            }
        }
    }

    void await(char const* operation) const
    {
        if (!mParts.empty())
        {
            detail::pool::awaitAllDevices(operation);
        }
    }

    static void fill(PoolCore const& core, Part const& part)
    {
        if (part.backup)
        {
            part.backup->restore(part.ranges);
            return;
        }
        OwnStream const stream{core.getDevice()};
        for (auto const range : part.ranges)
        {
            check(driver().memsetD8Async(range.begin, 0, range.size(), stream.get()), "cuMemsetD8Async");
        }
        stream.finish();
    }

    TagId mTag;
    std::list<Part> mParts;
    bool mIsReleased{};
};

struct Sleepers
{
    ForkWatch fork;
    std::mutex mutex; //!< Held for a whole sleep or wake.
    std::map<TagId, Slumber> byTag;
};

//! Never destroyed, so that tags may sleep at exit.
Sleepers& sleepersFor(char const* operation, TagId tag)
{
    static auto& sleepers = *new Sleepers;
    if (!tagOf(tag).isSleepable)
    {
        fail("{}: the tag {} was not opened as sleepable", operation, describeTag(tag));
    }
    if (sleepers.fork.isInherited() || isDriverInherited())
    {
        failForked(operation);
    }
    AwakeScope::refuseWithin(operation);
    return sleepers;
}

} // namespace

std::size_t sleepTag(std::string_view name, SleepContents contents)
{
    ProfilerRange const range{"sleep"};
    auto const tag = findTag("sleep", name);
    auto& sleepers = sleepersFor("sleep", tag);
    // Once here, so that calls under way finish undisturbed, and once more for those that begin before the mark.
    AwakeScope::awaitAll(tag);
    std::scoped_lock const guard{sleepers.mutex};
    if (auto const earlier = sleepers.byTag.find(tag); earlier != sleepers.byTag.end())
    {
        if (earlier->second.isReleased())
        {
            // It has pages only if a wake failed and could not give them back.
            auto const pageBytes = countOwnPageBytes(tag);
            earlier->second.unmap();
            earlier->second.release(contents);
            return pageBytes - countOwnPageBytes(tag);
        }
        earlier->second.remap();
        sleepers.byTag.erase(earlier);
    }
    auto& slumber = sleepers.byTag.try_emplace(tag, tag).first->second;
    bool isPrepared = false;
    std::size_t pageBytes = 0;
    try
    {
        pageBytes = slumber.prepare(contents);
        isPrepared = true;
        slumber.unmap();
    }
    catch (...)
    {
        // If its pages cannot be mapped again either, it stays asleep and has them still.
        detail::logFailure(
            [&]
            {
                if (isPrepared)
                {
                    slumber.remap();
                }
                sleepers.byTag.erase(tag);
            });
        throw;
    }
    slumber.release(contents);
    // A device without virtual memory keeps the tag's idle pages.
    return pageBytes - countOwnPageBytes(tag);
}

void wakeTag(std::string_view name)
{
    ProfilerRange const range{"wake"};
    auto const tag = findTag("wake", name);
    auto& sleepers = sleepersFor("wake", tag);
    releasingOverdueIfShort(true,
        [&]
        {
            std::scoped_lock const guard{sleepers.mutex};
            if (auto const entry = sleepers.byTag.find(tag); entry != sleepers.byTag.end())
            {
                entry->second.wake();
                sleepers.byTag.erase(entry);
            }
        });
}

} // namespace tensorhold
