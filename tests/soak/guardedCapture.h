#pragma once

#include "support/graph.h"
#include "tensorhold/core/error.h"
#include "tensorhold/device/captureGuard.h"

#include <optional>

namespace tensorhold::test
{

//! The graph of what `queueWork` queues on `stream`, captured safely beside other threads that use the pool.
template <typename Work>
[[nodiscard]] std::unique_ptr<CapturedGraph> captureGuarded(CudaStream const& stream, Work const& queueWork)
{
    std::optional<CaptureGuard> guard{stream};
    // Other threads' own driver calls would break the rules of the global mode.
    auto graph = std::make_unique<CapturedGraph>(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    guard.reset();
    auto const endCapture = [&]
    {
        CaptureGuard const ending{stream};
        graph->end();
    };
    try
    {
        queueWork();
    }
    catch (Error const&)
    {
        endCapture();
        throw;
    }
    endCapture();
    return graph;
}

} // namespace tensorhold::test
