#pragma once

#include "tensorhold/device/cudaStream.h"

#include <cuda.h>

#include <future>

namespace tensorhold::test
{

//! A capture, and then its graph.
class CapturedGraph
{
public:
    //! Begins the capture.
    explicit CapturedGraph(StreamRef stream, CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL);
    CapturedGraph(CapturedGraph const&) = delete;
    CapturedGraph& operator=(CapturedGraph const&) = delete;
    ~CapturedGraph();

    //! Ends the capture and instantiates the graph. Throws if the capture was ruined.
    void end();
    //! As end, but returns the driver's verdict on the capture.
    [[nodiscard]] CUresult tryEnd();

    void launch(StreamRef stream);

    //! Ends the capture if need be, and destroys the graph and its instance. Launches may still be running.
    void destroy();
    //! As destroy, and returns once the launches are done and the graph's user objects have been released.
    void reset();

private:
    CUstream mStream;
    bool mCapturing = true;
    CUgraph mGraph{};
    CUgraphExec mInstance{};
    std::future<void> mGone;
};

//! Returns once the driver has run the destructors of the user objects released so far.
void awaitUserObjects();

} // namespace tensorhold::test
