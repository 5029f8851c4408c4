#pragma once

#include "device/driver.h"

#include <atomic>
#include <cstdint>
#include <memory>

namespace tensorhold
{

//! True for both spellings of the legacy default stream, which cannot capture and lives as long as its context.
[[nodiscard]] inline bool isLegacyStream(CUstream stream) noexcept
{
    return stream == nullptr || stream == CU_STREAM_LEGACY;
}

//! True while the stream is capturing, even if the capture has been invalidated and only waits to be ended.
[[nodiscard]] inline bool isCapturing(CUstream stream)
{
    if (isLegacyStream(stream))
    {
        return false;
    }
    CUstreamCaptureStatus status{};
    check(driver().streamIsCapturing(stream, &status), "cuStreamIsCapturing");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

//! For a scope, lets this thread make the calls that would otherwise ruin a global capture, such as an event query.
class RelaxedCapture
{
public:
    RelaxedCapture();
    RelaxedCapture(RelaxedCapture const&) = delete;
    RelaxedCapture& operator=(RelaxedCapture const&) = delete;
    ~RelaxedCapture();

private:
    CUstreamCaptureMode mMode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

//! Tells when a captured graph is gone: destroyed with all its clones and instances, and their launches complete.
class GraphLifetime
{
public:
    //! Returns the one object for the capture of `stream`, and watches that capture from then on (see openCaptures.h).
    //! Returns null if the stream is not in a capture that can still yield a graph, or if another thread is just
    //! beginning or ending that capture.
    [[nodiscard]] static std::shared_ptr<GraphLifetime const> of(CUstream stream);

    //! Counts the graphs that have gone so far. A caller with many graphs need check them only when this changes.
    [[nodiscard]] static std::uint64_t goneCount() noexcept;

    [[nodiscard]] bool isGone() const noexcept
    {
        return mGone.load(std::memory_order_acquire);
    }

private:
    static void CUDA_CB onGone(void* owner);

    std::atomic<bool> mGone{false};
};

} // namespace tensorhold
