#pragma once

#include "standin/graph.h"
#include "standin/stream.h"

namespace tensorhold::standin
{

struct Capture
{
    CUstreamCaptureMode mode{};
    CUgraph graph{};
    //! The streams in the capture, starting with the one that began it. Empty once it has ended.
    std::vector<StreamPtr> streams{};
    std::uint64_t id = nextSerial();
    std::uint64_t thread = threadSerial();
    bool ruined{};

    //! Returns the node's index.
    [[nodiscard]] std::size_t add(Work work) const;
    //! Invalidates the capture, and fails the current driver call with `result`.
    [[noreturn]] void ruin(CUresult result);
};

//! Makes `stream` wait for a captured event, which draws it into the capture.
void joinCapture(StreamPtr const& stream, CapturePoint const& event);
//! For a stream that is being destroyed.
void leaveCapture(Stream const& stream);

// Each of these functions invalidates the captures that forbid the current driver call. If there is one, the call
// fails.

//! Checks a call that cuda.h describes as "potentially unsafe". Which captures forbid it depends on the thread's
//! capture mode.
void checkUnsafeCall();
void checkLegacyUse(Device const& device);
void checkNoCaptureOn(Device const& device);

} // namespace tensorhold::standin
