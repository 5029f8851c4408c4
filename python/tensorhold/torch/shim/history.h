#pragma once

#include "shim.h"

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>

namespace tensorhold::shim
{

//! What `torch.cuda.memory._record_memory_history` keeps, and the trackers that see each event. Thread-safe.
class History
{
public:
    using Action = caching::TraceEntry::Action;
    using Context = std::shared_ptr<c10::GatheredContext>;

    void configure(bool isEnabled, caching::CreateContextFn recorder, std::size_t mostEntries,
        caching::RecordContext when, bool clear, std::vector<std::string> const& skipped);

    [[nodiscard]] bool isEnabled() const noexcept
    {
        return mIsEnabled;
    }

    //! False while nobody needs the events of allocations and frees.
    [[nodiscard]] bool isWatched() const noexcept
    {
        return mIsEnabled || mHasTrackers;
    }

    //! The caller's stack, if stacks are kept at `level`. May take the GIL, so no lock may be held.
    [[nodiscard]] Context gather(caching::RecordContext level) const
    {
        auto* const recorder = mGather.load();
        return recorder != nullptr && mWhen >= level ? recorder() : nullptr;
    }

    //! Keeps other threads' events back, so that a free is recorded before the memory's reuse.
    [[nodiscard]] std::unique_lock<std::recursive_mutex> pause()
    {
        return std::unique_lock{mMutex};
    }

    //! A `label` takes the place of the thread's metadata.
    void record(Action action, framework::Allocation const& allocation, Context context = nullptr,
        std::string const* label = nullptr);
    //! Without a `context`, the events get the allocation's. Does nothing for an empty allocation.
    void recordFree(framework::Allocation const& allocation, Context const& context);
    void annotate(std::vector<std::pair<std::string, std::string>> const& metadata);
    //! With `needsOnlySegments`, the tracker may miss other events, and does not make `isWatched` true.
    void addTracker(caching::AllocatorTraceTracker tracker, bool needsOnlySegments);
    void report(caching::SnapshotInfo& snapshot, int devices);
    [[nodiscard]] std::vector<caching::TraceEntry> listEvents(int device);

    //! These label the calling thread's events.
    static std::vector<std::string>& compileContexts();
    static std::string& userMetadata();

private:
    std::atomic<bool> mIsEnabled{};
    std::atomic<bool> mHasTrackers{};
    std::atomic<caching::CreateContextFn> mGather{};
    std::atomic<caching::RecordContext> mWhen{caching::RecordContext::NEVER};

    std::recursive_mutex mMutex;
    std::size_t mMostEntries = 1;
    std::set<Action> mSkipped;
    std::map<int, std::deque<caching::TraceEntry>> mEntries;
    std::deque<c10::CachingDeviceAllocator::AnnotationEntry> mAnnotations;
    std::vector<caching::AllocatorTraceTracker> mTrackers;
    c10::ApproximateClockToUnixTimeConverter mClock;
};

} // namespace tensorhold::shim
