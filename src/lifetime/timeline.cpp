#include "lifetime/timeline.h"

#include "device/context.h"
#include "device/steadyCaptures.h"

#include <pthread.h>

#include <optional>
#include <utility>
#include <vector>

namespace tensorhold
{

Timeline::Timeline(StreamRef stream, int defaultDevice, UsedBy usedBy)
    : mStream{stream.get()}
    , mDevice{stream.getDevice() >= 0 ? stream.getDevice() : defaultDevice}
    , mUsedBy{usedBy}
{
    std::optional<DeviceGuard> guard;
    if (mStream == CU_STREAM_PER_THREAD)
    {
        guard.emplace(mDevice);
    }
    if (auto* const state = isLegacyStream(mStream) ? &legacyStreamState(mDevice) : detail::stateOf(stream))
    {
        mState = state->shared_from_this();
    }

    // The order matters: asking a capturing stream for its id or device ruins the capture.
    std::optional<SteadyCaptures> steady;
    if (!mState)
    {
        steady.emplace();
    }
    if ((steady && steady->forbidsStream(mStream)) || isCapturing(mStream))
    {
        steady.reset();
        mGraph = GraphLifetime::of(mStream);
        auto const branch = guard ? pthread_self() : reinterpret_cast<std::uint64_t>(mStream);
        mKey = {Kind::kCAPTURE, reinterpret_cast<std::uint64_t>(mGraph.get()), branch};
    }
    else if (mState)
    {
        mKey = Key::of(*mState);
    }
    else
    {
        // The handle is no identity: a new stream may get that of a destroyed one whose work still runs.
        unsigned long long id{};
        check(driver().streamGetId(mStream, &id), "cuStreamGetId");
        if (stream.getDevice() < 0 && driverStatus().deviceCount > 1)
        {
            check(driver().streamGetDevice(mStream, &mDevice), "cuStreamGetDevice");
        }
        mKey = {Kind::kFOREIGN, id};
    }
}

Milestone Timeline::mark() const
{
    if (is(Kind::kCAPTURE))
    {
        return Milestone::ofGraph(mGraph);
    }
    return is(Kind::kFOREIGN) && !spansDevice() ? Milestone::ofForeignStream(mStream, mDevice) : markLater();
}

Milestone Timeline::markLater() const
{
    if (spansDevice())
    {
        return Milestone::ofSilentFree(mDevice);
    }
    return mState ? Milestone::ofStream(mState, mState->getEpoch()) : Milestone::ofDevice(mDevice);
}

void Timeline::waitFor(Fence const& fence) const
{
    DeviceGuard const guard{mDevice};
    fence.holdBack(mStream);
}

StreamState& legacyStreamState(int device)
{
    static auto const& states = *[]
    {
        auto* const all = new std::vector<std::shared_ptr<StreamState>>;
        all->reserve(driverStatus().deviceCount);
        for (int index = 0; index < driverStatus().deviceCount; ++index)
        {
            all->push_back(std::make_shared<StreamState>(CU_STREAM_LEGACY, index));
        }
        return all;
    }();
    return *states[device];
}

} // namespace tensorhold
