#include "device/driverRules/raw.h"
#include "support/graph.h"

#include <thread>

namespace tensorhold::test
{
namespace
{

unsigned long long idOf(CUstream stream)
{
    unsigned long long id = 0;
    require(cuStreamGetId(stream, &id));
    return id;
}

//! Whether work queued on `stream` now is held up.
bool isHeldUp(CUstream stream)
{
    CudaEvent const event;
    require(cuEventRecord(event.get(), stream));
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
    return cuEventQuery(event.get()) == CUDA_ERROR_NOT_READY;
}

void* entryPoint(char const* name, int version, CUdriverProcAddressQueryResult expected)
{
    void* address = &address;
    CUdriverProcAddressQueryResult status{};
    EXPECT_EQ(cuGetProcAddress(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &status), CUDA_SUCCESS);
    EXPECT_EQ(status, expected);
    return address;
}

TEST(DriverEntryPoints, AnAbsentOneIsASuccessWithANullAddress)
{
    EXPECT_EQ(entryPoint("cuNoSuchFunction", 13000, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND), nullptr);
    EXPECT_EQ(entryPoint("cuCtxRecordEvent", 12000, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT), nullptr);
}

TEST(DriverEntryPoints, TheVersionPicksTheSignature)
{
    auto* const old = entryPoint("cuCtxGetDevice", 2000, CU_GET_PROC_ADDRESS_SUCCESS);
    EXPECT_EQ(entryPoint("cuCtxGetDevice", 12080, CU_GET_PROC_ADDRESS_SUCCESS), old);
    EXPECT_NE(entryPoint("cuCtxGetDevice", 13000, CU_GET_PROC_ADDRESS_SUCCESS), old);
}

TEST(DriverContexts, ANewThreadHasNone)
{
    std::jthread{[]
        {
            CUdevice device{};
            CUstream stream{};
            CUdeviceptr address{};
            EXPECT_EQ(cuCtxGetDevice(&device), CUDA_ERROR_INVALID_CONTEXT);
            EXPECT_EQ(cuStreamCreate(&stream, 0), CUDA_ERROR_INVALID_CONTEXT);
            EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_INVALID_CONTEXT);
            EXPECT_EQ(cuMemAlloc(&address, kSome), CUDA_ERROR_INVALID_CONTEXT);
        }}
        .join();
}

TEST(DriverStreams, RunInOrderAndApartFromEachOther)
{
    DeviceBytes const held;
    DeviceBytes const free;
    CudaStream const other;
    BlockedStream busy;
    require(cuMemsetD8Async(held, 1, kSome, busy.get()));
    require(cuMemsetD8Async(held, 2, kSome, busy.get()));
    require(cuMemsetD8Async(free, 3, kSome, other.get()));
    require(cuStreamSynchronize(other.get()));
    EXPECT_EQ(free.read(), Bytes(kSome, 3));
    EXPECT_EQ(held.read(), Bytes(kSome, 0));
    EXPECT_EQ(cuStreamQuery(busy.get()), CUDA_ERROR_NOT_READY);
    busy.release();
    require(cuStreamSynchronize(busy.get()));
    EXPECT_EQ(held.read(), Bytes(kSome, 2));
}

TEST(DriverStreams, ADestroyedOneFinishesItsWorkAndItsIdIsNotReused)
{
    DeviceBytes const bytes;
    CUstream stream{};
    require(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    auto const id = idOf(stream);
    StreamGate gate{stream};
    require(cuMemsetD8Async(bytes, 1, kSome, stream));
    require(cuStreamDestroy(stream));
    gate.releaseAfter();
    require(cuCtxSynchronize());
    EXPECT_EQ(bytes.read(), Bytes(kSome, 1));
    EXPECT_NE(idOf(CudaStream{}.get()), id);
}

TEST(DriverStreams, TheLegacyStreamWaitsForBlockingOnes)
{
    CudaStream const blocking{0U};
    StreamGate const gate{blocking};
    EXPECT_TRUE(isHeldUp(nullptr));
}

TEST(DriverStreams, BlockingOnesWaitForTheLegacyStream)
{
    CudaStream const blocking{0U};
    StreamGate const gate{nullptr};
    EXPECT_TRUE(isHeldUp(blocking.get()));
    EXPECT_TRUE(isHeldUp(CU_STREAM_PER_THREAD));
}

TEST(DriverStreams, NonBlockingOnesAndTheLegacyStreamIgnoreEachOther)
{
    DeviceBytes const bytes;
    CudaStream const stream;
    for (auto const& [held, free] : {std::pair{stream.get(), CU_STREAM_LEGACY}, {CU_STREAM_LEGACY, stream.get()}})
    {
        StreamGate const gate{held};
        require(cuMemsetD8Async(bytes, 1, kSome, free));
        require(cuStreamSynchronize(free));
        EXPECT_FALSE(gate.isReleased());
    }
}

TEST(DriverStreams, EachThreadHasItsOwnPerThreadStream)
{
    auto const own = idOf(CU_STREAM_PER_THREAD);
    EXPECT_EQ(idOf(CU_STREAM_PER_THREAD), own);
    EXPECT_NE(idOf(nullptr), own);
    EXPECT_EQ(idOf(nullptr), idOf(CU_STREAM_LEGACY));
    CUcontext context{};
    require(cuCtxGetCurrent(&context));
    std::jthread{[&]
        {
            require(cuCtxSetCurrent(context));
            EXPECT_NE(idOf(CU_STREAM_PER_THREAD), own);
        }}
        .join();
}

TEST(DriverStreams, AHostFunctionRunsInTurn)
{
    int runs = 0;
    BlockedStream busy;
    require(cuLaunchHostFunc(
        busy.get(), [](void* count) { ++*static_cast<int*>(count); }, &runs));
    EXPECT_EQ(runs, 0);
    busy.release();
    require(cuStreamSynchronize(busy.get()));
    EXPECT_EQ(runs, 1);
}

TEST(DriverEvents, OneNeverRecordedIsComplete)
{
    EXPECT_EQ(cuEventQuery(CudaEvent{}.get()), CUDA_SUCCESS);
}

TEST(DriverEvents, AWaitOutlastsALaterRecordAndTheEventItself)
{
    CudaStream const follower;
    CudaStream const idle;
    BlockedStream const busy;
    {
        CudaEvent const event;
        require(cuEventRecord(event.get(), busy.get()));
        require(cuStreamWaitEvent(follower.get(), event.get(), 0));
        require(cuEventRecord(event.get(), idle.get()));
        require(cuEventSynchronize(event.get()));
    }
    EXPECT_TRUE(isHeldUp(follower.get()));
}

TEST(DriverEvents, OneOfTheContextFollowsEveryStream)
{
    CUcontext context{};
    require(cuCtxGetCurrent(&context));
    CudaEvent const event;
    BlockedStream busy;
    require(cuCtxRecordEvent(context, event.get()));
    EXPECT_EQ(cuEventQuery(event.get()), CUDA_ERROR_NOT_READY);
    busy.release();
    EXPECT_EQ(cuEventSynchronize(event.get()), CUDA_SUCCESS);
}

TEST(DriverEvents, AContextThatWaitsForOneHoldsUpAllLaterWorkButNotTheHost)
{
    CUcontext context{};
    require(cuCtxGetCurrent(&context));
    DeviceBytes const bytes;
    CudaStream const plain;
    CudaStream const launching;
    CapturedGraph graph{launching};
    require(cuMemsetD8Async(bytes + 2, 0, 1, launching.get()));
    graph.end();
    // The first launch and the first fill may load code, which can wait for the device.
    graph.launch(launching);
    require(cuMemsetD8Async(bytes, 0, 1, plain.get()));
    require(cuCtxSynchronize());

    CudaEvent const event;
    BlockedStream busy;
    require(cuEventRecord(event.get(), busy.get()));
    require(cuCtxWaitEvent(context, event.get()));
    EXPECT_FALSE(busy.isReleased());

    CudaStream const madeLater;
    require(cuMemsetD8Async(bytes, 1, 1, plain.get()));
    require(cuMemsetD8Async(bytes + 1, 1, 1, madeLater.get()));
    graph.launch(launching);
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
    EXPECT_EQ(cuStreamQuery(plain.get()), CUDA_ERROR_NOT_READY);
    EXPECT_EQ(cuStreamQuery(madeLater.get()), CUDA_ERROR_NOT_READY);
    EXPECT_EQ(cuStreamQuery(launching.get()), CUDA_ERROR_NOT_READY);
    busy.release();
    EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
}

TEST(DriverEvents, AnotherDeviceMayWaitForOneButNotRecordIt)
{
    SKIP_UNLESS_DEVICES(2);
    CudaEvent const event;
    BlockedStream const busy;
    require(cuEventRecord(event.get(), busy.get()));
    CUcontext context{};
    require(cuDevicePrimaryCtxRetain(&context, 1));
    require(cuCtxSetCurrent(context));
    CudaStream const remote;
    EXPECT_TRUE(isViolation(cuEventRecord(event.get(), remote.get())));
    require(cuStreamWaitEvent(remote.get(), event.get(), 0));
    EXPECT_TRUE(isHeldUp(remote.get()));
}

} // namespace
} // namespace tensorhold::test
