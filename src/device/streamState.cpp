#include "device/streamState.h"

#include "device/capture.h"

#include <algorithm>
#include <set>

namespace tensorhold
{
namespace
{

struct AllStates
{
    std::mutex mutex; //!< Taken before a state's own.
    std::set<StreamState*> states;
};

AllStates& allStates()
{
    static auto& all = *new AllStates;
    return all;
}

} // namespace

StreamState::StreamState(CUstream stream, int device)
    : mStream{stream}
    , mDevice{device}
{
    std::scoped_lock const lock{allStates().mutex};
    allStates().states.insert(this);
}

StreamState::~StreamState()
{
    if (isDriverInherited())
    {
        return;
    }
    std::scoped_lock const lock{allStates().mutex};
    allStates().states.erase(this);
}

void StreamState::synchronize()
{
    auto const epoch = mEpoch.fetch_add(1, std::memory_order_acq_rel);
    check(driver().streamSynchronize(mStream), "cuStreamSynchronize");
    for (auto settled = mSettled.load(); settled < epoch && !mSettled.compare_exchange_weak(settled, epoch);)
    {
    }
}

std::shared_ptr<Fence> StreamState::fence()
{
    std::scoped_lock const lock{mMutex};
    return isClosed() ? mLastFence : Fence::afterStream(mStream, mDevice);
}

bool StreamState::isCapturing()
{
    std::scoped_lock const lock{mMutex};
    return !isClosed() && tensorhold::isCapturing(mStream);
}

bool StreamState::isAnyCapturing(int device)
{
    std::scoped_lock const lock{allStates().mutex};
    return std::ranges::any_of(
        allStates().states, [device](StreamState* state) { return state->mDevice == device && state->isCapturing(); });
}

void StreamState::close()
{
    if (isDriverInherited())
    {
        return;
    }
    std::scoped_lock const lock{mMutex};
    mClosed.store(true, std::memory_order_release);
    // Record a last fence even if nothing waits for it yet, since a block that this stream used may be freed later.
    if (!isDriverClosed() && weak_from_this().use_count() > 1)
    {
        mLastFence = Fence::afterStream(mStream, mDevice);
    }
}

} // namespace tensorhold
