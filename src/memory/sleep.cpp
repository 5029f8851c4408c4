#include "tensorhold/memory/sleep.h"

#include "core/fail.h"
#include "core/forkWatch.h"
#include "core/profilerRange.h"
#include "memory/residency/awakeScope.h"
#include "memory/residency/paging.h"
#include "memory/residency/queuedWakes.h"
#include "memory/residency/sleepingTag.h"
#include "memory/runtime/pressure.h"

#include <map>
#include <mutex>

namespace tensorhold
{
namespace
{

//! One for each sleepable tag. Never destroyed, so that tags may sleep at exit.
struct Sleeper
{
    TagId tag{};
    std::mutex mutex; //!< Held for a whole sleep or wake of this tag.
    std::optional<SleepingTag> sleeping;
};

thread_local bool gIsThreadInSleepCall = false;

//! Covers one call, so that its progress callback cannot make another and wait for itself.
class SleepCall
{
public:
    explicit SleepCall(char const* operation)
        : mOperation{operation}
    {
        AwakeScope::refuseWithin(operation);
        if (gIsThreadInSleepCall)
        {
            fail("{}: this thread is in the middle of a sleep or a wake", operation);
        }
        gIsThreadInSleepCall = true;
    }

    SleepCall(SleepCall const&) = delete;
    SleepCall& operator=(SleepCall const&) = delete;

    ~SleepCall()
    {
        gIsThreadInSleepCall = false;
    }

    [[nodiscard]] Sleeper& findSleeper(std::string_view name) const
    {
        struct Sleepers
        {
            ForkWatch fork;
            std::mutex mutex;
            std::map<TagId, Sleeper> byTag;
        };

        static auto& sleepers = *new Sleepers;
        auto const tag = findTag(mOperation, name);
        if (!tagOf(tag).isSleepable)
        {
            fail("{}: the tag {} was not opened as sleepable", mOperation, describeTag(tag));
        }
        if (sleepers.fork.isInherited() || isDriverInherited())
        {
            failForked(mOperation);
        }
        std::scoped_lock const guard{sleepers.mutex};
        auto const [entry, isNew] = sleepers.byTag.try_emplace(tag);
        if (isNew)
        {
            entry->second.tag = tag;
        }
        return entry->second;
    }

private:
    char const* mOperation;
};

std::string describeFailure(std::exception_ptr const& failure)
{
    try
    {
        std::rethrow_exception(failure);
    }
    catch (Error const& error)
    {
        return error.what();
    }
    catch (...)
    {
        return "it was interrupted";
    }
}

// The callers of the functions below have the sleepers' mutexes.

//! Brings the pages of `sleeper`, which have been surveyed, back while those that are `leaving` go.
void bringBack(Sleeper& sleeper, Paging paging, std::optional<StreamRef> stream, TransferOptions const& options)
{
    auto& sleeping = sleeper.sleeping.value();
    auto const inPools = sleeping.listPages();
    paging.coming = inPools.pages;
    paging.isPaced = !stream;
    try
    {
        sleeping.completeWake(inPools, runPaging(paging, options), stream);
    }
    catch (...)
    {
        detail::logFailure([&] { sleeping.evictAgain(); });
        throw;
    }
    sleeper.sleeping.reset();
}

void wake(Sleeper& sleeper, Paging paging, std::optional<StreamRef> stream, TransferOptions const& options)
{
    auto const inPools = sleeper.sleeping.value().listPages();
    paging.coming = inPools.pages;
    auto const prepare = [&](std::optional<std::chrono::steady_clock::time_point> deadline)
    {
        std::ranges::for_each(inPools.pages, [&](SleepingPages* pages) { pages->survey(paging.operation, deadline); });
        requireRoomFor(paging);
    };
    // Blocks that were freed during the sleep need no pages, once their streams have passed the free. That is worth a
    // wait only if the pages would not fit.
    try
    {
        prepare(std::chrono::steady_clock::now() + detail::pool::kFenceLatency);
    }
    catch (OutOfMemory const&)
    {
        prepare(std::nullopt);
    }
    bringBack(sleeper, paging, stream, options);
}

//! For a sleep that has failed with the exception being handled. If the pages cannot come back, it throws an Error that
//! says so, since the caller would take the tag to be awake.
void undoSleep(Sleeper& sleeper, char const* operation)
{
    auto const failure = std::current_exception();
    try
    {
        Pressure::retryIfShort({MemoryType::kGPU}, [&] { bringBack(sleeper, {operation}, std::nullopt, {}); });
    }
    catch (Error const& error)
    {
        fail(
            "{}: the tag {} could not get its pages back, and stays asleep with nothing lost: {}. The call had stopped "
            "because: {}",
            operation, describeTag(sleeper.tag), error.what(), describeFailure(failure));
    }
}

//! `move` takes the Paging of the pages that leave, and runs it. Returns the bytes that were given back.
template <typename Move>
std::size_t fallAsleep(Sleeper& sleeper, BackingStore const& store, char const* operation, Move const& move)
{
    bool const wasAwake = !sleeper.sleeping;
    auto& sleeping = wasAwake ? sleeper.sleeping.emplace(sleeper.tag) : *sleeper.sleeping;
    std::size_t pageBytes = 0;
    try
    {
        pageBytes
            = wasAwake ? sleeping.prepareSleep(store, operation) : sleeping.resumeSleep(store != nullptr, operation);
    }
    catch (...)
    {
        if (wasAwake)
        {
            sleeper.sleeping.reset();
        }
        throw;
    }
    try
    {
        auto const inPools = sleeping.listPages();
        move(Paging{operation, inPools.pages});
    }
    catch (...)
    {
        if (wasAwake)
        {
            undoSleep(sleeper, operation);
        }
        throw;
    }
    sleeping.completeSleep();
    // A device without virtual memory keeps the tag's idle pages.
    return pageBytes - sleeping.countPageBytes();
}

void wakeOn(std::string_view name, std::optional<StreamRef> stream, TransferOptions const& options)
{
    ProfilerRange const range{"wake"};
    SleepCall const call{"wake"};
    auto& sleeper = call.findSleeper(name);
    if (stream && isCapturing(stream->get()))
    {
        fail("wake: the stream is capturing, and a graph cannot wait for a wake");
    }
    Pressure::retryIfShort({MemoryType::kGPU},
        [&]
        {
            std::scoped_lock const guard{sleeper.mutex};
            if (sleeper.sleeping)
            {
                wake(sleeper, {"wake"}, stream, options);
            }
            else if (stream)
            {
                holdBack(*stream, listQueuedWakeFences(sleeper.tag));
            }
            else
            {
                finishQueuedWakes(sleeper.tag);
            }
        });
}

std::string describeFailedSwap(Error const& error, TagId toSleep, TagId toWake)
{
    auto const describe
        = [](TagId tag) { return formatText("{} is {}", describeTag(tag), tagOf(tag).isAsleep ? "asleep" : "awake"); };
    return formatText(
        "swap failed and lost nothing: {}, and {}. The cause: {}", describe(toSleep), describe(toWake), error.what());
}

} // namespace

std::size_t sleepTagTo(std::string_view name, BackingStore const& store, TransferOptions const& options)
{
    ProfilerRange const range{"sleep"};
    SleepCall const call{"sleep"};
    auto& sleeper = call.findSleeper(name);
    // Once here, so that calls under way finish undisturbed, and again in prepareSleep for those that begin meanwhile.
    AwakeScope::awaitAll(sleeper.tag);
    std::scoped_lock const guard{sleeper.mutex};
    return fallAsleep(
        sleeper, store, "sleep", [&](Paging const& paging) { static_cast<void>(runPaging(paging, options)); });
}

void wakeTag(std::string_view name, TransferOptions const& options)
{
    wakeOn(name, std::nullopt, options);
}

void wakeTag(std::string_view name, StreamRef stream, TransferOptions const& options)
{
    wakeOn(name, stream, options);
}

void swapTagsThrough(
    std::string_view toSleep, std::string_view toWake, BackingStore const& store, TransferOptions const& options)
{
    ProfilerRange const range{"swap"};
    SleepCall const call{"swap"};
    auto& leaving = call.findSleeper(toSleep);
    auto& coming = call.findSleeper(toWake);
    if (&leaving == &coming)
    {
        fail("swap: the tag {} cannot both sleep and wake", describeTag(leaving.tag));
    }
    auto const move = [&](Paging const& paging)
    {
        if (coming.sleeping)
        {
            wake(coming, paging, std::nullopt, options);
            return;
        }
        finishQueuedWakes(coming.tag);
        static_cast<void>(runPaging(paging, options));
    };
    AwakeScope::awaitAll(leaving.tag);
    try
    {
        Pressure::retryIfShort({MemoryType::kGPU},
            [&]
            {
                std::scoped_lock const guard{leaving.mutex, coming.mutex};
                fallAsleep(leaving, store, "swap", move);
            });
    }
    catch (OutOfMemory const& error)
    {
        throw OutOfMemory{describeFailedSwap(error, leaving.tag, coming.tag)};
    }
    catch (Cancelled const& error)
    {
        throw Cancelled{describeFailedSwap(error, leaving.tag, coming.tag)};
    }
    catch (Error const& error)
    {
        throw Error{describeFailedSwap(error, leaving.tag, coming.tag)};
    }
}

} // namespace tensorhold
