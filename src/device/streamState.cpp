#include "device/streamState.h"

#include "device/capture.h"

namespace tensorhold
{

void StreamState::synchronize()
{
    auto ticket = mNextTicket.fetch_add(1, std::memory_order_relaxed);
    mProgress.exchange(ticket, std::memory_order_acq_rel);
    check(driver().streamSynchronize(mStream), "cuStreamSynchronize");
    // A markAwaited in between may follow work that this call did not wait for, and has replaced the ticket.
    mProgress.compare_exchange_strong(ticket, kSettled, std::memory_order_acq_rel);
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

void StreamState::close()
{
    std::scoped_lock const lock{mMutex};
    mClosed.store(true, std::memory_order_release);
    // Placed even if nothing waits yet: a block recorded on this stream may be freed later.
    if (!isDriverClosed() && weak_from_this().use_count() > 1)
    {
        mLastFence = Fence::afterStream(mStream, mDevice);
    }
}

} // namespace tensorhold
