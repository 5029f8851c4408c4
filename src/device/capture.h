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

//! Also true while a ruined capture waits to be ended.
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
    //! One object for each capture. Null unless `stream` is in a capture that can still yield a graph, and that
    //! no other thread is just beginning or ending. The capture is watched from then on; see openCaptures.h.
    [[nodiscard]] static std::shared_ptr<GraphLifetime const> of(CUstream stream);

    //! How many graphs have gone so far, so that a watcher of many need look only after a change.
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
