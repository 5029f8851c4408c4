#include "copy/streamScope.h"

#include "core/fail.h"
#include "memory/pool/poolCore.h"
#include "memory/uses.h"

namespace tensorhold
{
namespace
{

int deviceOf(StreamRef stream)
{
    if (stream.getDevice() >= 0)
    {
        return stream.getDevice();
    }
    bool const isDefault = isLegacyStream(stream.get()) || stream.get() == CU_STREAM_PER_THREAD;
    if (isDefault)
    {
        return ensureContext();
    }
    return driverStatus().deviceCount > 1 ? deviceOfStream(stream.get()) : 0;
}

} // namespace

StreamScope::StreamScope(StreamRef stream)
    : mStream{stream}
    , mDevice{deviceOf(stream)}
    , mGuard{mDevice}
    , mIsCapturing{tensorhold::isCapturing(stream.get())}
    , mState{isLegacyStream(stream.get()) ? &pool::legacyStreamState(mDevice) : stream.getState()}
{
}

void StreamScope::synchronize() const
{
    RelaxedCapture const relaxed;
    mState != nullptr ? mState->synchronize() : check(driver().streamSynchronize(get()), "cuStreamSynchronize");
}

void StreamScope::announceUse(void const* address, MemoryType memory) const
{
    // A known stream is fenced only when the memory is freed, so that a small copy costs no event.
    bool const isLazy = mState != nullptr && !mIsCapturing;
    auto* const owner = memory == MemoryType::kGPU ? DevicePool::owning(address) : nullptr;
    if (owner != nullptr && !(isLazy && pool::PoolCore::of(*owner).extendUse(toDevicePointer(address), *mState)))
    {
        owner->recordUse(address, mStream);
    }
    if (owner == nullptr || GpuUseInterest::exists())
    {
        isLazy ? logUse(address, *mState) : logUse(address, Use{pool::Timeline{mStream, mDevice}.mark()});
    }
}

void StreamScope::onSharedStreamOf(int device, std::function<void(StreamScope const&)> const& queue) const
{
    if (device == mDevice && get() != CU_STREAM_PER_THREAD)
    {
        queue(*this);
        return;
    }
    if (mIsCapturing)
    {
        fail("a graph captured on a stream of device {} cannot hold a kernel on memory of device {}; capture on a "
             "stream of that device",
            mDevice, device);
    }
    auto const follow = [](StreamScope const& leader, StreamScope const& follower)
    {
        auto const fence = Fence::afterStream(leader.get(), leader.mDevice);
        if (!fence)
        {
            fail("a stream cannot be used while a capture that it would wait for is in progress");
        }
        DeviceGuard const guard{follower.mDevice};
        fence->holdBack(follower.get());
    };
    DeviceGuard const guard{device};
    CudaStream const helper;
    StreamScope const inner{helper};
    follow(*this, inner);
    try
    {
        queue(inner);
        follow(inner, *this);
    }
    catch (...)
    {
        logFailure([&inner] { inner.synchronize(); });
        throw;
    }
}

} // namespace tensorhold
