#include "device/driverRules/raw.h"
#include "support/graph.h"

#include <atomic>
#include <map>
#include <thread>

namespace tensorhold::test
{
namespace
{

constexpr auto kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL;
constexpr auto kLocal = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
constexpr auto kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED;

using Call = std::function<CUresult()>;
using Calls = std::map<std::string, Call>;

class DriverCapture : public testing::Test
{
protected:
    DriverCapture()
    {
        require(cuCtxGetCurrent(&context));
        other.record(earlier);
        other.synchronize();
    }

    //! Makes `call` during a capture, in `threadMode`. The call must fail exactly if it ruins the capture.
    bool ruins(Call const& call, CUstreamCaptureMode captureMode, CUstreamCaptureMode threadMode)
    {
        CapturedGraph graph{stream, captureMode};
        require(cuThreadExchangeStreamCaptureMode(&threadMode));
        auto const result = call();
        require(cuThreadExchangeStreamCaptureMode(&threadMode));
        auto const verdict = graph.tryEnd();
        EXPECT_EQ(result != CUDA_SUCCESS, verdict != CUDA_SUCCESS) << "call " << result << ", capture " << verdict;
        return verdict == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }

    //! The same call, from a new thread in the default mode.
    [[nodiscard]] Call elsewhere(Call const& call) const
    {
        return [this, call]
        {
            CUresult result{};
            std::jthread{[&]
                {
                    require(cuCtxSetCurrent(context));
                    result = call();
                }}
                .join();
            return result;
        };
    }

    CUcontext context{};
    DeviceBytes const bytes;
    CudaStream const stream;
    CudaStream const other;
    CudaEvent const earlier;
    CudaEvent const event;
};

TEST_F(DriverCapture, UnsafeCallsRuinItUnlessTheModesAllowThem)
{
    Calls const calls{
        {"event query", [&] { return cuEventQuery(earlier.get()); }},
        {"event synchronise", [&] { return cuEventSynchronize(earlier.get()); }},
        {"stream query", [&] { return cuStreamQuery(other.get()); }},
        {"stream synchronise", [&] { return cuStreamSynchronize(other.get()); }},
        {"device memory",
            []
            {
                CUdeviceptr address{};
                auto const result = cuMemAlloc(&address, kSome);
                return result == CUDA_SUCCESS ? cuMemFree(address) : result;
            }},
        {"pinned memory",
            []
            {
                void* address = nullptr;
                auto const result = cuMemHostAlloc(&address, kSome, 0);
                return result == CUDA_SUCCESS ? cuMemFreeHost(address) : result;
            }},
    };
    for (auto const& [name, call] : calls)
    {
        SCOPED_TRACE(name);
        EXPECT_TRUE(ruins(call, kGlobal, kGlobal));
        EXPECT_TRUE(ruins(call, kLocal, kGlobal));
        EXPECT_TRUE(ruins(call, kGlobal, kLocal));
        EXPECT_TRUE(ruins(elsewhere(call), kGlobal, kGlobal));
        EXPECT_FALSE(ruins(call, kGlobal, kRelaxed));
        EXPECT_FALSE(ruins(call, kRelaxed, kGlobal));
        EXPECT_FALSE(ruins(elsewhere(call), kLocal, kGlobal));
    }
}

TEST_F(DriverCapture, SomeCallsRuinItInEveryMode)
{
    unsigned long long id = 0;
    CUdevice device = 0;
    unsigned int flags = 0;
    Calls const calls{
        {"its stream's id", [&] { return cuStreamGetId(stream.get(), &id); }},
        {"its stream's device", [&] { return cuStreamGetDevice(stream.get(), &device); }},
        {"its stream's flags", [&] { return cuStreamGetFlags(stream.get(), &flags); }},
        {"its stream's query", [&] { return cuStreamQuery(stream.get()); }},
        {"its stream's synchronise", [&] { return cuStreamSynchronize(stream.get()); }},
        {"context synchronise", [] { return cuCtxSynchronize(); }},
        {"context event", [&] { return cuCtxRecordEvent(context, event.get()); }},
        {"context wait", [&] { return cuCtxWaitEvent(context, earlier.get()); }},
        {"wait for uncaptured work", [&] { return cuStreamWaitEvent(stream.get(), earlier.get(), 0); }},
        {"captured event's query",
            [&]
            {
                stream.record(event);
                return cuEventQuery(event.get());
            }},
    };
    for (auto const& [name, call] : calls)
    {
        EXPECT_TRUE(ruins(call, kRelaxed, kRelaxed)) << name;
    }
    for (auto const* const name : {"context event", "context wait"})
    {
        CapturedGraph const graph{stream};
        EXPECT_EQ(calls.at(name)(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) << name;
    }
}

TEST_F(DriverCapture, VirtualMemoryAndOtherStreamsWorkAreHarmless)
{
    CapturedGraph graph{stream};
    {
        Reservation const range;
        range.mapNew(0);
        range.grant(0, 1);
        range.unmap(0, 1);
    }
    CudaStream const fresh;
    fresh.record(CudaEvent{});
    fresh.wait(earlier);
    require(cuMemsetD8Async(bytes, 1, kSome, nullptr));
    unsigned long long id = 0;
    require(cuStreamGetId(other.get(), &id));
    CUcontext own{};
    require(cuStreamGetCtx(stream.get(), &own));
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

TEST_F(DriverCapture, TheLegacyStreamRuinsThatOfABlockingStream)
{
    CudaStream const blocking{0U};
    CapturedGraph graph{blocking, kRelaxed};
    CUstreamCaptureStatus status{};
    EXPECT_EQ(cuStreamIsCapturing(nullptr, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    require(cuStreamIsCapturing(blocking.get(), &status));
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    EXPECT_EQ(cuMemsetD8Async(bytes, 1, kSome, nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    require(cuStreamIsCapturing(blocking.get(), &status));
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    EXPECT_EQ(cuMemsetD8Async(bytes, 1, kSome, blocking.get()), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_EQ(graph.tryEnd(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(DriverCapture, ForkedWorkRunsAtEachLaunchAndNotBefore)
{
    DeviceBytes const copy;
    int runs = 0;
    CapturedGraph graph{stream};
    require(cuMemsetD8Async(bytes, 4, kSome, stream.get()));
    stream.record(event);
    other.wait(event);
    require(cuMemcpyAsync(copy, bytes, kSome, other.get()));
    other.record(event);
    stream.wait(event);
    require(cuLaunchHostFunc(
        stream.get(), [](void* count) { ++*static_cast<int*>(count); }, &runs));
    graph.end();
    require(cuCtxSynchronize());
    EXPECT_EQ(copy.read(), Bytes(kSome, 0));
    graph.launch(stream);
    graph.launch(other);
    require(cuCtxSynchronize());
    EXPECT_EQ(copy.read(), Bytes(kSome, 4));
    EXPECT_EQ(runs, 2);
}

TEST_F(DriverCapture, AForkMustBeJoined)
{
    CapturedGraph graph{stream};
    stream.record(event);
    other.wait(event);
    require(cuMemsetD8Async(bytes, 1, kSome, other.get()));
    EXPECT_EQ(graph.tryEnd(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST_F(DriverCapture, AUserObjectLastsUntilTheLastLaunchIsDone)
{
    std::atomic<bool> gone{false};
    CapturedGraph graph{stream};
    require(cuMemsetD8Async(bytes, 1, kSome, stream.get()));
    CUstreamCaptureStatus status{};
    CUgraph handle{};
    require(cuStreamGetCaptureInfo(stream.get(), &status, nullptr, &handle, nullptr, nullptr, nullptr));
    CUuserObject object{};
    auto const onGone = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
    require(cuUserObjectCreate(&object, &gone, onGone, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    require(cuGraphRetainUserObject(handle, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    graph.end();
    BlockedStream busy;
    graph.launch(busy);
    graph.destroy();
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
    EXPECT_FALSE(gone);
    busy.release();
    busy.stream().synchronize();
    graph.reset();
    EXPECT_TRUE(gone);
}

} // namespace
} // namespace tensorhold::test
