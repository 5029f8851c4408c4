#include "tensorhold/interop/handover.h"

#include "copy/streamScope.h"
#include "core/fail.h"
#include "lifetime/retireList.h"
#include "lifetime/useLog.h"
#include "memory/pool/access.h"
#include "memory/runtime/pressure.h"

#include <mutex>
#include <utility>

namespace tensorhold
{
namespace
{

//! The owners of other libraries' memory that our queued work still uses. Thread-safe.
class KeptOwners
{
public:
    //! Never destroyed: at exit an owner's library may be gone.
    static KeptOwners& get()
    {
        static auto& kept = *new KeptOwners;
        return kept;
    }

    void add(std::shared_ptr<void const> owner, Milestone end)
    {
        UseSet uses;
        uses.add({std::move(end)});
        std::scoped_lock const lock{mMutex};
        mOwners.add(std::move(owner), std::move(uses));
    }

    //! True if it has dropped any.
    bool release(bool wait)
    {
        // A backlog must not slow every call that does not wait.
        constexpr std::size_t kMostMisses = 8;
        // Declared before the lock, so that the deleters run without it. They may take Python's, or come back here.
        RetireList<std::shared_ptr<void const>>::Entries finished;
        std::unique_lock lock{mMutex};
        DeviceFences deviceFences;
        if (isDriverClosed())
        {
            finished = mOwners.takeWaiting();
        }
        else if (wait)
        {
            auto const fences = mOwners.listFences(deviceFences);
            lock.unlock();
            std::ranges::for_each(fences, &Fence::synchronize);
            lock.lock();
            // Owners that came meanwhile need newer fences than those above.
            DeviceFences newer;
            finished = mOwners.takeFinished(newer);
        }
        else
        {
            finished = mOwners.takeFinished(deviceFences, kMostMisses);
        }
        return !finished.empty();
    }

private:
    KeptOwners()
    {
        Pressure::add(Pressure::Stage::kCACHES,
            [this](Shortage const& shortage)
            { return (shortage.memory == MemoryType::kGPU || shortage.dropsOwners) && release(true); });
    }

    std::mutex mMutex;
    RetireList<std::shared_ptr<void const>> mOwners;
};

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
    mark.mDevice = detail::getStreamDevice(stream);
    mark.mFence = Fence::afterStream(stream.get(), mark.mDevice);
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
    if (isDriverClosed())
    {
        return;
    }
    if (auto const end = mark.mFollowed ? StreamMark::now(*mark.mFollowed) : mark;
        end.mFence && !end.mFence->hasPassed())
    {
        KeptOwners::get().add(std::move(owner), Milestone::ofDevice(end.mDevice, end.mFence));
    }
}

void keepUntilIdle(std::shared_ptr<void const> owner, int device)
{
    if (!isDriverClosed())
    {
        checkDevice(device, "keepUntilIdle");
        KeptOwners::get().add(std::move(owner), Milestone::ofDevice(device));
    }
}

void releaseKept(bool wait)
{
    if (!isDriverInherited())
    {
        detail::logFailure([wait] { KeptOwners::get().release(wait); });
    }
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
