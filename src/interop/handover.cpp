#include "tensorhold/interop/handover.h"

#include "copy/streamScope.h"
#include "core/fail.h"
#include "lifetime/useLog.h"
#include "memory/pool/access.h"

#include <list>
#include <mutex>
#include <utility>

namespace tensorhold
{

struct KeptOwner
{
    std::shared_ptr<void const> owner;
    std::shared_ptr<Fence> fence; //!< If null, one is yet to be placed behind all work on `device`.
    int device = -1;

    static std::shared_ptr<Fence> fenceOf(StreamMark const& mark)
    {
        return mark.mFollowed ? StreamMark::now(*mark.mFollowed).mFence : mark.mFence;
    }
};

namespace
{

struct KeptOwners
{
    std::mutex mutex;
    std::list<KeptOwner> list;

    void add(std::list<KeptOwner> more)
    {
        std::scoped_lock const lock{mutex};
        list.splice(list.end(), more);
    }

    std::list<KeptOwner> take()
    {
        std::scoped_lock const lock{mutex};
        return std::exchange(list, {});
    }
};

//! Never destroyed: at exit an owner's library may be gone.
KeptOwners& keptOwners()
{
    static auto& kept = *new KeptOwners;
    return kept;
}

std::shared_ptr<Fence> fenceOutsideCapture(StreamRef stream)
{
    auto fence = Fence::afterStream(stream.get(), detail::getStreamDevice(stream));
    if (!fence)
    {
        fail("stream {} is capturing a graph, so nothing outside the capture can wait for its tensors",
            static_cast<void const*>(stream.get()));
    }
    return fence;
}

} // namespace

void orderStreams(StreamRef producer, StreamRef consumer)
{
    bool const isSameHandle
        = producer.get() == consumer.get() || (isLegacyStream(producer.get()) && isLegacyStream(consumer.get()));
    if (isSameHandle && detail::getStreamDevice(producer) == detail::getStreamDevice(consumer))
    {
        return;
    }
    StreamScope const scope{consumer};
    if (!scope.isCapturing())
    {
        fenceOutsideCapture(producer)->holdBack(consumer.get());
    }
    else if (StreamScope const other{producer}; other.isCapturing())
    {
        CudaEvent const event;
        check(driver().eventRecord(event.get(), producer.get()), "orderStreams: cuEventRecord");
        check(driver().streamWaitEvent(consumer.get(), event.get(), CU_EVENT_WAIT_DEFAULT),
            "orderStreams: cuStreamWaitEvent");
    }
}

StreamMark StreamMark::now(StreamRef stream)
{
    StreamMark mark;
    mark.mFence = Fence::afterStream(stream.get(), detail::getStreamDevice(stream));
    return mark;
}

StreamMark StreamMark::following(StreamRef stream) noexcept
{
    StreamMark mark;
    mark.mFollowed = stream;
    return mark;
}

void StreamMark::holdBack(StreamRef consumer) const
{
    if (mFollowed)
    {
        orderStreams(*mFollowed, consumer);
    }
    else if (mFence)
    {
        if (StreamScope const scope{consumer}; !scope.isCapturing())
        {
            mFence->holdBack(consumer.get());
        }
    }
}

void StreamMark::synchronize() const
{
    if (auto const fence = mFollowed ? fenceOutsideCapture(*mFollowed) : mFence)
    {
        fence->synchronize();
    }
}

void detail::beginLoan(TensorRef const& ref, std::optional<StreamRef> consumer)
{
    auto* const owner
        = ref.memory == MemoryType::kGPU && ref.getSize() != 0 ? detail::pool::ownerOf(ref.data) : nullptr;
    if (owner == nullptr)
    {
        return;
    }
    if (auto const device = owner->getDevice(); consumer)
    {
        pool::addUse(*owner, toAddress(ref.data), *consumer, true);
    }
    else
    {
        pool::addUse(*owner, toAddress(ref.data), {Milestone::ofDevice(device), Timeline::Key::ofDevice(device), true});
    }
}

void detail::endLoan(TensorRef const& ref, int device)
{
    if (ref.memory != MemoryType::kCPU && ref.memory != MemoryType::kGPU && ref.getSize() != 0 && !isDriverClosed())
    {
        checkDevice(device, "endLoan");
        logUse(ref.data, Use{Milestone::ofDevice(device), Timeline::Key::ofDevice(device)});
    }
}

void keepUntil(std::shared_ptr<void const> owner, StreamMark const& mark)
{
    if (auto fence = isDriverClosed() ? nullptr : KeptOwner::fenceOf(mark); fence && !fence->hasPassed())
    {
        keptOwners().add({{std::move(owner), std::move(fence)}});
    }
}

void keepUntilIdle(std::shared_ptr<void const> owner, int device)
{
    if (!isDriverClosed())
    {
        checkDevice(device, "keepUntilIdle");
        keptOwners().add({{std::move(owner), nullptr, device}});
    }
}

void releaseKept(bool wait)
{
    if (isDriverInherited())
    {
        return;
    }
    // Deleters run without the lock, since they may take Python's, or come back here.
    auto kept = keptOwners().take();
    if (kept.empty())
    {
        return;
    }
    DeviceFences deviceFences;
    auto const isDone = [&](KeptOwner& entry)
    {
        entry.fence = entry.fence ? entry.fence : deviceFences.of(entry.device);
        if (entry.fence && wait)
        {
            entry.fence->synchronize();
        }
        return entry.fence && entry.fence->hasPassed();
    };
    detail::logFailure(
        [&]
        {
            // A backlog must not slow every call. Those that are not done go to the back, so that each gets its turn.
            constexpr std::size_t kMostMisses = 8;
            for (auto misses = wait ? kept.size() : kMostMisses, left = kept.size(); misses > 0 && left > 0; --left)
            {
                if (isDriverClosed() || isDone(kept.front()))
                {
                    kept.pop_front();
                    continue;
                }
                kept.splice(kept.end(), kept, kept.begin());
                --misses;
            }
        });
    keptOwners().add(std::move(kept));
}

int detail::getStreamDevice(StreamRef stream)
{
    return stream.getDevice() >= 0 ? stream.getDevice() : StreamScope{stream}.getDevice();
}

bool detail::isStreamCapturing(StreamRef stream)
{
    return StreamScope{stream}.isCapturing();
}

} // namespace tensorhold
