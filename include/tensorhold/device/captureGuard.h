#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/device/cudaStream.h"

namespace tensorhold
{

//! Hold one around the CUDA call with which `stream` begins, joins or ends a graph capture, if other threads may use
//! Tensorhold at that moment. They record events on streams and devices, which then ruins the capture or crashes the
//! driver. With the guard they do without those events, and afterwards know of the capture.
//!
//! Its own thread may use Tensorhold meanwhile, as PyTorch's `capture_begin` does. Destroy it on that thread.
class TENSORHOLD_API CaptureGuard
{
public:
    explicit CaptureGuard(StreamRef stream);
    CaptureGuard(CaptureGuard const&) = delete;
    CaptureGuard& operator=(CaptureGuard const&) = delete;
    ~CaptureGuard();

private:
    cudaStream_t mStream;
};

} // namespace tensorhold
