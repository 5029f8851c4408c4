#include "lifetime/useSet.h"

#include "core/invariant.h"

#include <algorithm>
#include <set>

namespace tensorhold
{
namespace
{

//! Long-lived memory may meet any number of short-lived streams, graphs and holds, so a set is tidied as it grows.
constexpr std::size_t kLeastUsesToPrune = 32;

bool isHeld(Use const& use) noexcept
{
    return !use.hold.expired();
}

} // namespace

UseSet& UseSet::operator=(UseSet other) noexcept
{
    mUses.swap(other.mUses);
    return *this;
}

UseSet::~UseSet()
{
    noteChange();
}

UseSet UseSet::ofDevice(int device)
{
    UseSet uses;
    uses.add({Milestone::ofDevice(device), Timeline::Key::ofDevice(device)});
    return uses;
}

void UseSet::noteChange() const noexcept
{
    if (std::ranges::any_of(mUses, [](Use const& use) { return use.end.getUnfencedStream() != nullptr; }))
    {
        ++mGeneration;
    }
}

bool UseSet::merge(Use const& use) noexcept
{
    if (use.timeline == Timeline::Key{})
    {
        return false;
    }
    for (auto& known : mUses)
    {
        bool const hadUnfencedStream
            = known.end.getUnfencedStream() != nullptr || use.end.getUnfencedStream() != nullptr;
        if (known.timeline == use.timeline && known.isUnannounced == use.isUnannounced && known.end.absorb(use.end))
        {
            known.untilFreed |= use.untilFreed;
            if (hadUnfencedStream && known.end.getUnfencedStream() == nullptr)
            {
                ++mGeneration;
            }
            return true;
        }
    }
    return false;
}

void UseSet::add(Use use)
{
    if (merge(use))
    {
        return;
    }
    if (mUses.size() >= kLeastUsesToPrune && mUses.size() == mUses.capacity())
    {
        DeviceFences none{DeviceFences::For::kNOTHING};
        StreamFences streamFences;
        detail::logFailure([&] { dropFinished(none, streamFences); });
        // Room for as many again, so that pruning takes constant time for each use.
        mUses.reserve(2 * mUses.size());
    }
    mUses.push_back(std::move(use));
}

void UseSet::add(UseSet const& other)
{
    std::ranges::for_each(other.mUses, [this](Use const& use) { add(use); });
}

bool UseSet::extend(StreamState const& stream) noexcept
{
    auto const use
        = std::ranges::find_if(mUses, [&stream](Use const& each) { return each.end.getUnfencedStream() == &stream; });
    if (use != mUses.end())
    {
        use->end.extend();
    }
    return use != mUses.end();
}

void UseSet::close() noexcept
{
    noteChange();
    for (auto& use : mUses)
    {
        if (std::exchange(use.untilFreed, false))
        {
            use.end.extend();
        }
    }
}

void UseSet::placeFences()
{
    noteChange();
    for (auto& use : mUses)
    {
        use.end.place();
    }
}

void UseSet::dropFinished(DeviceFences& deviceFences, StreamFences& streamFences)
{
    if (isDriverClosed())
    {
        return;
    }
    noteChange();
    DeviceFences none{DeviceFences::For::kNOTHING};
    for (auto& use : mUses)
    {
        // A fence placed now would miss the work that such a use may still get.
        if (use.untilFreed && use.end.mayGetMoreWork())
        {
            continue;
        }
        if (auto const* const stream = use.end.getUnfencedStream(); stream != nullptr && !use.end.hasSettled())
        {
            auto const [shared, isNew] = streamFences.try_emplace(stream, use.end);
            if (isNew)
            {
                shared->second.extend();
                shared->second.place();
            }
            use.end = shared->second;
        }
        static_cast<void>(use.end.poll(use.untilFreed ? none : deviceFences));
    }
    // The uses whose streams are gone all wait for the whole device, so one for each device is enough.
    std::map<int, bool> lastsUntilFreed;
    std::erase_if(mUses,
        [&](Use const& use)
        {
            if (use.end.waitsForWholeDevice() && !use.isUnannounced)
            {
                lastsUntilFreed[use.end.getDevice()] |= use.untilFreed;
                return true;
            }
            return use.end.wasReached() && !isHeld(use);
        });
    for (auto const& [device, untilFreed] : lastsUntilFreed)
    {
        mUses.push_back({Milestone::ofDevice(device), Timeline::Key::ofDevice(device), untilFreed});
    }
}

bool UseSet::isOver(DeviceFences& deviceFences, std::vector<Timeline::Key>& lagging)
{
    if (hasHold() || waitsForGraph())
    {
        return false;
    }
    if (isDriverClosed())
    {
        return std::ranges::all_of(mUses, [](Use const& use) { return use.end.getDevice() < 0; });
    }
    noteChange();
    DeviceFences none{DeviceFences::For::kNOTHING};
    for (auto& use : mUses)
    {
        if (use.isUnannounced)
        {
            static_cast<void>(use.end.poll(none));
            continue;
        }
        bool const isQueued = use.end.getDevice() >= 0;
        if (isQueued && std::ranges::find(lagging, use.timeline) != lagging.end())
        {
            return false;
        }
        if (!use.end.poll(deviceFences))
        {
            if (!use.end.waitsForWholeDevice() && use.timeline != Timeline::Key{})
            {
                lagging.push_back(use.timeline);
            }
            return false;
        }
    }
    return true;
}

bool UseSet::isOver()
{
    DeviceFences deviceFences;
    std::vector<Timeline::Key> lagging;
    return isOver(deviceFences, lagging);
}

bool UseSet::wasOver() const noexcept
{
    return std::ranges::all_of(mUses, [](Use const& use) { return use.end.wasReached() && !isHeld(use); });
}

bool UseSet::listFences(DeviceFences& deviceFences, Fences& fences)
{
    noteChange();
    bool isComplete = !hasHold();
    for (auto& use : mUses)
    {
        if (auto fence = use.end.fence(deviceFences))
        {
            fences.push_back(std::move(fence));
        }
        else if (!use.end.poll(deviceFences))
        {
            isComplete = false;
        }
    }
    return isComplete;
}

bool UseSet::awaitQueuedWork()
{
    if (isDriverClosed())
    {
        return true;
    }
    noteChange();
    // A garbage collector may call this in the middle of anybody's capture, so no fence is placed on a whole device.
    DeviceFences none{DeviceFences::For::kNOTHING};
    std::set<int> idleDevices;
    bool isDone = true;
    for (auto& use : mUses)
    {
        if (auto const fence = use.end.fence(none))
        {
            fence->synchronize();
        }
        else if (auto const device = use.end.getDevice();
                 use.end.waitsForWholeDevice() && (idleDevices.contains(device) || !hasKnownCapture(device)))
        {
            if (idleDevices.insert(device).second)
            {
                Fence::awaitDevice(device);
            }
            use.end = {};
        }
        else if (device >= 0)
        {
            isDone = false;
        }
    }
    return isDone;
}

bool UseSet::waitsForGraph() const noexcept
{
    return std::ranges::any_of(mUses, [](Use const& use) { return use.end.waitsForGraph(); });
}

bool UseSet::hasHold() const noexcept
{
    return std::ranges::any_of(mUses, isHeld);
}

bool UseSet::hasHoldOnPages() const noexcept
{
    return std::ranges::any_of(mUses,
        [](Use const& use)
        {
            auto const hold = use.hold.lock();
            return hold && hold->needsPages();
        });
}

void UseSet::validate() const
{
    std::set<StreamState const*> streams;
    for (auto const& use : mUses)
    {
        auto const* const stream = use.end.getUnfencedStream();
        require(stream == nullptr || use.timeline != Timeline::Key::of(*stream) || streams.insert(stream).second,
            "a stream has one use of a piece of memory");
    }
}

} // namespace tensorhold
