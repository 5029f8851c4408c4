#pragma once

#include "device/call.h"
#include "tensorhold/device/cudaEvent.h"

#include <optional>

namespace tensorhold::streaming
{

//! A point in a stream's work that can be moved. Unlike a Fence it also works within a capture, but one object serves
//! either one capture or none. The device must be current.
class OrderPoint
{
public:
    void moveTo(CUstream stream)
    {
        if (!mEvent)
        {
            RelaxedCapture const relaxed;
            mEvent.emplace();
        }
        check(driver().eventRecord(mEvent->get(), stream), "cuEventRecord");
        mIsPlaced = true;
    }

    //! Makes the later work of `stream` wait for it.
    void holdBack(CUstream stream) const
    {
        if (mIsPlaced)
        {
            check(driver().streamWaitEvent(stream, mEvent->get(), 0), "cuStreamWaitEvent");
        }
    }

    //! False before `moveTo` and after `await`.
    [[nodiscard]] bool isPlaced() const noexcept
    {
        return mIsPlaced;
    }

    //! Blocks the host. Not for a capture's.
    void await()
    {
        if (mIsPlaced)
        {
            RelaxedCapture const relaxed;
            mEvent->synchronize();
            mIsPlaced = false;
        }
    }

private:
    std::optional<CudaEvent> mEvent;
    bool mIsPlaced{};
};

} // namespace tensorhold::streaming
