#pragma once

#include "device/capture.h"
#include "tensorhold/core/log.h"
#include "tensorhold/device/cudaStream.h"

#include <initializer_list>

namespace tensorhold
{

//! Keeps the blocks that contain `addresses` from reuse and release until the work queued on `stream` so far is done
//! or, if it is capturing, until the graph is gone.
void announceUse(std::initializer_list<void const*> addresses, CudaStream const& stream);

//! Synchronises a stream that is not capturing, without harm to another stream's capture.
void waitFor(CudaStream const& stream);

//! Runs `queue`, which queues work that touches `addresses`, and announces that. Even if this throws, no such work is
//! left unannounced. The stream's device must be current.
template <typename Queue>
void queueUsing(std::initializer_list<void const*> addresses, CudaStream const& stream, Queue const& queue)
{
    if (isCapturing(stream.get()))
    {
        // A captured node can be neither waited for nor taken back, and a graph's life does not depend on the order.
        announceUse(addresses, stream);
        queue();
        return;
    }
    try
    {
        queue();
        announceUse(addresses, stream);
    }
    catch (...)
    {
        logFailure([&stream] { waitFor(stream); });
        throw;
    }
}

} // namespace tensorhold
