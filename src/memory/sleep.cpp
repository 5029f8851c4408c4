#include "tensorhold/memory/sleep.h"

#include "core/fail.h"
#include "core/forkWatch.h"
#include "core/profilerRange.h"
#include "memory/residency/awakeScope.h"
#include "memory/residency/sleepingTag.h"
#include "memory/runtime/pressure.h"

#include <map>
#include <mutex>

namespace tensorhold
{
namespace
{

struct Sleepers
{
    ForkWatch fork;
    std::mutex mutex; //!< Held for a whole sleep or wake.
    std::map<TagId, SleepingTag> byTag;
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

std::size_t sleepTagTo(std::string_view name, BackingStore const& store)
{
    ProfilerRange const range{"sleep"};
    auto const tag = findTag("sleep", name);
    auto& sleepers = sleepersFor("sleep", tag);
    bool const keepsContents = store != nullptr;
    // Once here, so that calls under way finish undisturbed, and once more for those that begin before the mark.
    AwakeScope::awaitAll(tag);
    std::scoped_lock const guard{sleepers.mutex};
    if (auto const earlier = sleepers.byTag.find(tag); earlier != sleepers.byTag.end())
    {
        if (earlier->second.isReleased())
        {
            // It has pages only if a wake failed and could not give them back.
            auto const pageBytes = earlier->second.countPageBytes();
            earlier->second.evict();
            earlier->second.release(keepsContents);
            return pageBytes - earlier->second.countPageBytes();
        }
        earlier->second.restore();
        sleepers.byTag.erase(earlier);
    }
    auto& sleeping = sleepers.byTag.try_emplace(tag, tag).first->second;
    bool isPrepared = false;
    std::size_t pageBytes = 0;
    try
    {
        pageBytes = sleeping.prepare(store);
        isPrepared = true;
        sleeping.evict();
    }
    catch (...)
    {
        // If its pages cannot be mapped again either, it stays asleep and has them still.
        detail::logFailure(
            [&]
            {
                if (isPrepared)
                {
                    sleeping.restore();
                }
                sleepers.byTag.erase(tag);
            });
        throw;
    }
    sleeping.release(keepsContents);
    // A device without virtual memory keeps the tag's idle pages.
    return pageBytes - sleeping.countPageBytes();
}

void wakeTag(std::string_view name)
{
    ProfilerRange const range{"wake"};
    auto const tag = findTag("wake", name);
    auto& sleepers = sleepersFor("wake", tag);
    Pressure::retryIfShort({MemoryType::kGPU},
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
