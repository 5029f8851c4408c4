#include "history.h"

#include <algorithm>

namespace tensorhold::shim
{
namespace
{

template <typename Entry>
void append(std::deque<Entry>& entries, Entry entry, std::size_t most)
{
    entries.push_back(std::move(entry));
    while (entries.size() > most)
    {
        entries.pop_front();
    }
}

//! A copy with times in microseconds.
template <typename Entry>
std::vector<Entry> withTimes(std::deque<Entry> const& entries, c10::ApproximateClockToUnixTimeConverter& clock)
{
    std::vector<Entry> copies{entries.begin(), entries.end()};
    if (!copies.empty())
    {
        auto const toNanoseconds = clock.makeConverter();
        for (auto& entry : copies)
        {
            entry.time_.t_ = toNanoseconds(entry.time_.approx_t_) / 1000;
        }
    }
    return copies;
}

struct Labels
{
    std::vector<std::string> compileContexts;
    std::string userMetadata;
};

//! Set only by a thread that gives a label, and never freed: a free may be recorded while the thread ends.
thread_local Labels* gLabels{};

Labels& labels()
{
    return *(gLabels = gLabels != nullptr ? gLabels : new Labels);
}

} // namespace

std::vector<std::string>& History::compileContexts()
{
    return labels().compileContexts;
}

std::string& History::userMetadata()
{
    return labels().userMetadata;
}

void History::configure(bool isEnabled, caching::CreateContextFn recorder, std::size_t mostEntries,
    caching::RecordContext when, bool clear, std::vector<std::string> const& skipped)
{
    TORCH_CHECK(when == caching::RecordContext::NEVER || recorder != nullptr, "recording stacks needs a recorder");
    std::set<Action> actions;
    for (auto const& name : skipped)
    {
        actions.insert(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
    }
    auto const guard = pause();
    mSkipped = std::move(actions);
    mMostEntries = std::max<std::size_t>(mostEntries, 1);
    mGather = isEnabled ? recorder : nullptr;
    mWhen = isEnabled ? when : caching::RecordContext::NEVER;
    mIsEnabled = isEnabled;
    if (clear)
    {
        mEntries.clear();
        mAnnotations.clear();
    }
}

void History::record(Action action, framework::Allocation const& allocation, Context context, std::string const* label)
{
    if (!isWatched() && action != Action::SEGMENT_ALLOC && action != Action::SEGMENT_FREE)
    {
        return;
    }
    bool const hasContext = gLabels != nullptr && !gLabels->compileContexts.empty();
    label = label == nullptr && gLabels != nullptr ? &gLabels->userMetadata : label;
    caching::TraceEntry entry{action, static_cast<c10::DeviceIndex>(allocation.stream.device),
        reinterpret_cast<std::size_t>(allocation.address), allocation.requested, allocation.stream.handle,
        allocation.pool, c10::getApproximateTime(),
        mWhen >= caching::RecordContext::ALLOC ? std::move(context) : nullptr,
        hasContext ? gLabels->compileContexts.back() : "N/A", label != nullptr ? *label : ""};
    auto const guard = pause();
    for (auto const& tracker : mTrackers)
    {
        tracker(entry);
    }
    if (mIsEnabled && !mSkipped.contains(action))
    {
        append(mEntries[allocation.stream.device], std::move(entry), mMostEntries);
    }
}

void History::recordFree(framework::Allocation const& allocation, Context const& context)
{
    if (allocation.address != nullptr)
    {
        auto const stack = context ? context : std::static_pointer_cast<c10::GatheredContext>(allocation.context);
        record(Action::FREE_REQUESTED, allocation, stack);
        record(Action::FREE_COMPLETED, allocation, stack);
    }
}

void History::annotate(std::vector<std::pair<std::string, std::string>> const& metadata)
{
    if (!mIsEnabled)
    {
        return;
    }
    c10::CachingDeviceAllocator::AnnotationEntry entry{c10::cuda::current_device(), c10::getApproximateTime()};
    for (auto const& [name, value] : metadata)
    {
        entry.recordUserMetadata(name, value);
    }
    auto const guard = pause();
    append(mAnnotations, std::move(entry), mMostEntries);
}

void History::addTracker(caching::AllocatorTraceTracker tracker, bool needsOnlySegments)
{
    auto const guard = pause();
    mTrackers.push_back(std::move(tracker));
    mHasTrackers = mHasTrackers || !needsOnlySegments;
}

void History::report(caching::SnapshotInfo& snapshot, int devices)
{
    auto const guard = pause();
    for (int device = 0; device < devices; ++device)
    {
        snapshot.device_traces.push_back(listEvents(device));
    }
    snapshot.external_annotations = withTimes(mAnnotations, mClock);
}

std::vector<caching::TraceEntry> History::listEvents(int device)
{
    auto const guard = pause();
    return withTimes(mEntries[device], mClock);
}

} // namespace tensorhold::shim
