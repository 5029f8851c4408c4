#include "copy/streamScope.h"

#include "core/fail.h"
#include "core/sizeMath.h"
#include "lifetime/useLog.h"
#include "memory/pool/access.h"

namespace tensorhold
{
namespace
{

struct Announcement
{
    void const* address;
    StreamState const* stream;
    std::uint64_t epoch;
    std::uint64_t generation;
    bool isLogged; //!< The use went to the use log as well, even if the memory is a pool's.

    bool operator==(Announcement const&) const = default;
};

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
    , mState{isLegacyStream(stream.get()) ? &legacyStreamState(mDevice) : detail::stateOf(stream)}
{
}

void StreamScope::synchronize() const
{
    RelaxedCapture const relaxed;
    if (mState != nullptr)
    {
        mState->synchronize();
        return;
    }
    check(driver().streamSynchronize(get()), "cuStreamSynchronize");
}

void StreamScope::announceUse(void const* address, MemoryType memory) const
{
    if (mState == nullptr || mIsCapturing)
    {
        announceAnew(address, memory);
        return;
    }
    // A lock costs several times more just after a driver call, so each thread remembers its recent announcements and
    // skips one that would change nothing.
    constexpr int kRecentBits = 5;
    thread_local std::array<Announcement, 1 << kRecentBits> recent{};
    Announcement const now{address, mState, mState->getEpoch(), UseSet::getGeneration(), GpuUseInterest::exists()};
    if (auto& last = recent[hashToBits(toDevicePointer(address), kRecentBits)];
        last != now && announceAnew(address, memory))
    {
        last = now;
    }
}

[[gnu::noinline]] bool StreamScope::announceAnew(void const* address, MemoryType memory) const
{
    // A known stream is fenced only when the memory is freed, so that a small copy costs no event.
    bool const isLazy = mState != nullptr && !mIsCapturing;
    auto const marked = [this]() -> auto const&
    {
        if (!mMarked)
        {
            Timeline const timeline{mStream, mDevice};
            mMarked.emplace(timeline, timeline.mark());
        }
        return *mMarked;
    };
    auto* const owner = memory == MemoryType::kGPU ? detail::pool::ownerOf(address) : nullptr;
    if (owner != nullptr && !(isLazy && detail::pool::extendUse(*owner, toDevicePointer(address), *mState)))
    {
        detail::pool::addUse(*owner, toAddress(address), {marked().second, marked().first.getKey()});
    }
    if (owner != nullptr && !GpuUseInterest::exists())
    {
        return isLazy;
    }
    if (isLazy)
    {
        return logUse(address, *mState);
    }
    logUse(address, Use{marked().second, marked().first.getKey()});
    return false;
}

void StreamScope::onHelperStream(int device, std::function<void(StreamScope const&)> const& queue) const
{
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
        detail::logFailure([&inner] { inner.synchronize(); });
        throw;
    }
}

} // namespace tensorhold
