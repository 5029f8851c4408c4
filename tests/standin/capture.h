#pragma once

#include "standin/graph.h"
#include "standin/stream.h"

namespace tensorhold::standin
{

struct Capture
{
    CUstreamCaptureMode mode{};
    CUgraph graph{};
    std::vector<StreamPtr> streams{}; //!< The first began it. Empty once it has ended.
    std::uint64_t id = nextSerial();
    std::uint64_t thread = threadSerial();
    bool ruined{};

    //! Returns the node's index.
    [[nodiscard]] std::size_t add(Work work) const;
    //! Refuses the current call with `result`.
    [[noreturn]] void ruin(CUresult result);
};

//! Makes `stream` wait for a captured event, which draws it into the capture.
void joinCapture(StreamPtr const& stream, CapturePoint const& event);
//! For a stream that is being destroyed.
void leaveCapture(Stream const& stream);

// Each of these ruins the captures that forbid the current call, and refuses it if there is one.

//! For what cuda.h calls "potentially unsafe", which depends on the thread's mode.
void checkUnsafeCall();
void checkLegacyUse(Device const& device);
void checkNoCaptureOn(Device const& device);

} // namespace tensorhold::standin
