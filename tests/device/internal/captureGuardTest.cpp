#include "tensorhold/device/captureGuard.h"

#include "device/capture.h"
#include "device/context.h"
#include "device/fence.h"
#include "support/blockedStream.h"
#include "support/graph.h"
#include "support/standIn.h"

#include <array>
#include <optional>
#include <thread>

namespace tensorhold::test
{
namespace
{

constexpr auto kOwnThreadOnly = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;

TEST(CaptureGuard, DeniesOtherThreadsTheirFencesUntilTheCaptureHasEnded)
{
    CudaStream const stream;
    CudaStream const unrelated;
    auto const expectNoFence = [&]
    {
        std::jthread{[&]
            {
                EXPECT_EQ(Fence::afterStream(stream.get(), 0), nullptr);
                EXPECT_EQ(Fence::afterDevice(0), nullptr);
                EXPECT_NE(Fence::afterStream(unrelated.get(), 0), nullptr);
            }};
    };
    std::optional<CaptureGuard> guard{stream.get()};
    expectNoFence();
    CapturedGraph graph{stream, kOwnThreadOnly};
    guard.reset();
    expectNoFence();
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
    EXPECT_NE(Fence::afterDevice(0), nullptr);
}

TEST(CaptureGuard, KeepsEveryCaptureWholeAmongBusyThreads)
{
    CudaStream const stream;
    auto const repeat = [](auto const& action)
    {
        return std::jthread{[action](std::stop_token const& stop)
            {
                require(cuCtxSetCurrent(primaryContext(0)));
                while (!stop.stop_requested())
                {
                    static_cast<void>(action());
                }
            }};
    };
    std::array const others{repeat([&] { return Fence::afterStream(stream.get(), 0); }),
        repeat([] { return Fence::afterDevice(0); }), repeat([&] { return GraphLifetime::of(stream.get()); })};
    for (int round = 0; round < (onStandIn() ? 100 : 2000); ++round)
    {
        std::optional<CaptureGuard> guard{stream};
        CapturedGraph graph{stream, kOwnThreadOnly};
        guard.reset();
        std::this_thread::yield();
        guard.emplace(stream);
        ASSERT_EQ(graph.tryEnd(), CUDA_SUCCESS) << "round " << round;
    }
}

TEST(CaptureGuard, LetsItsOwnThreadPlaceFencesUntilTheCaptureBegins)
{
    CudaStream const stream;
    CaptureGuard const guard{stream};
    EXPECT_NE(Fence::afterStream(stream.get(), 0), nullptr);
    EXPECT_NE(Fence::afterDevice(0), nullptr);
    CapturedGraph graph{stream};
    EXPECT_EQ(Fence::afterDevice(0), nullptr);
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

TEST(Fence, AwaitsTheDeviceWithoutHarmToAnUnknownCapture)
{
    CudaStream const stream;
    BlockedStream busy;
    CapturedGraph graph{stream};
    busy.releaseAfter();
    Fence::awaitDevice(0);
    EXPECT_TRUE(busy.isReleased());
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

} // namespace
} // namespace tensorhold::test
