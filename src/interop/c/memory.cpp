// The pools, tags and sleep.

#include "device/context.h"
#include "interop/c/boundary.h"
#include "memory/runtime/tagTable.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/memory/pinned.h"
#include "tensorhold/memory/sleep.h"
#include "tensorhold/memory/tags.h"

#include <algorithm>

namespace tensorhold::c
{
namespace
{

static_assert(TENSORHOLD_NO_LIMIT == PoolOptions::kNoLimit && TENSORHOLD_NO_LIMIT == TagOptions::kNoLimit);

DevicePool& poolOfBlock(void const* block)
{
    auto* const pool = DevicePool::owning(block);
    if (pool == nullptr)
    {
        fail("{} is not an address of Tensorhold's pools", block);
    }
    return *pool;
}

} // namespace

extern "C" TENSORHOLD_API tensorhold_status tensorhold_allocate(
    int device, size_t bytes, tensorhold_stream stream, void** block)
{
    return guard(
        [&]
        {
            required(block, "block");
            *block = DevicePool::forDevice(device).allocate(bytes, stream);
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_allocate_with(
    int device, size_t bytes, size_t alignment, char const* tag, tensorhold_stream stream, void** block)
{
    return guard(
        [&]
        {
            required(block, "block");
            std::optional<TagScope> scope;
            if (tag != nullptr)
            {
                scope.emplace(tag);
            }
            *block = DevicePool::forDevice(device).allocateAligned(bytes, alignment, stream);
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_free(void* block, tensorhold_stream stream)
{
    return block == nullptr ? TENSORHOLD_OK : guard([&] { poolOfBlock(block).free(block, stream); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_record_stream(void const* block, tensorhold_stream stream)
{
    return guard(
        [&]
        {
            auto& pool = poolOfBlock(required(block, "block"));
            DeviceGuard const onDevice{pool.getDevice()};
            pool.recordStream(block, stream);
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_get_stats(int device, tensorhold_stats* stats)
{
    return guard(
        [&]
        {
            required(stats, "stats");
            auto const& pool = DevicePool::forDevice(device);
            auto const all = pool.getStats();
            *stats = {all.liveBytes, all.reservedBytes, all.peakLiveBytes, all.peakReservedBytes, all.sleepingBytes,
                pool.getLimit(), getPinnedStats().bytes};
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_reset_peaks(int device)
{
    return guard([&] { DevicePool::forDevice(device).resetPeaks(); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_set_limit(int device, size_t bytes)
{
    return guard([&] { DevicePool::forDevice(device).setLimit(bytes); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_set_pinned_limit(size_t bytes)
{
    return guard([&] { setPinnedLimit(bytes); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_trim(int device, size_t keepBytes)
{
    return guard(
        [&]
        {
            DevicePool::forDevice(device).trim(keepBytes);
            trimPinned();
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_define_tag(char const* tag, int isSleepable, size_t limit)
{
    return guard([&] { static_cast<void>(detail::openTag(required(tag, "tag"), {isSleepable != 0, limit})); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_get_tag_stats(char const* tag, tensorhold_tag_stats* stats)
{
    return guard(
        [&]
        {
            required(stats, "stats");
            auto const& name = tagOf(findTag("reading a tag's statistics", required(tag, "tag"))).name;
            auto const all = getTagStats();
            auto const& own = *std::ranges::find(all, name, &TagStats::name);
            *stats = {own.gpu.liveBytes, own.gpu.peakBytes, own.gpu.reservedBytes, own.sleepingBytes, own.backupBytes,
                own.limit, own.isSleepable, own.isAsleep};
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_sleep(char const* tag, int keepContents)
{
    return guard(
        [&] { sleepTag(required(tag, "tag"), keepContents != 0 ? SleepContents::kKEEP : SleepContents::kDROP); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_wake(char const* tag)
{
    return guard([&] { wakeTag(required(tag, "tag")); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_wake_on_stream(char const* tag, tensorhold_stream stream)
{
    return guard([&] { wakeTag(required(tag, "tag"), StreamRef{required(stream, "stream")}); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_swap(char const* toSleep, char const* toWake)
{
    return guard([&] { swapTags(required(toSleep, "to_sleep"), required(toWake, "to_wake")); });
}

} // namespace tensorhold::c
