#include "device/capture.h"

#include "support/graph.h"
#include "support/standIn.h"

namespace tensorhold::test
{
namespace
{

TEST(GraphLifetime, IsOneObjectForEachCapture)
{
    CudaStream const stream;
    EXPECT_EQ(GraphLifetime::of(nullptr), nullptr);
    EXPECT_EQ(GraphLifetime::of(stream.get()), nullptr);
    CapturedGraph first{stream};
    auto const lifetime = GraphLifetime::of(stream.get());
    ASSERT_NE(lifetime, nullptr);
    EXPECT_EQ(GraphLifetime::of(stream.get()), lifetime);
    first.end();
    CapturedGraph second{stream};
    EXPECT_NE(GraphLifetime::of(stream.get()), lifetime);
    first.reset();
    second.reset();
}

TEST(GraphLifetime, EndsWhenTheGraphIsGone)
{
    CudaStream const stream;
    CapturedGraph graph{stream};
    auto const lifetime = GraphLifetime::of(stream.get());
    graph.end();
    auto const goneBefore = GraphLifetime::goneCount();
    EXPECT_FALSE(lifetime->isGone());
    graph.reset();
    EXPECT_TRUE(lifetime->isGone());
    EXPECT_EQ(GraphLifetime::goneCount(), goneBefore + 1);
}

TEST(GraphLifetime, EndsWithARuinedCapture)
{
    CudaStream const stream;
    CapturedGraph graph{stream};
    auto const lifetime = GraphLifetime::of(stream.get());
    EXPECT_NE(cuStreamQuery(stream.get()), CUDA_SUCCESS);
    EXPECT_TRUE(isCapturing(stream.get()));
    EXPECT_EQ(GraphLifetime::of(stream.get()), nullptr);
    graph.reset();
    EXPECT_TRUE(lifetime->isGone());
}

TEST(GraphLifetime, SurvivesEachFailedDriverCall)
{
    SKIP_UNLESS_STAND_IN("it fails driver calls");
    CudaStream const stream;
    auto const before = liveObjects();
    auto const faults = failEachCallInTurn(
        [&](InjectedFault& fault)
        {
            CapturedGraph graph{stream};
            bool threw = true;
            logFailure([&] { threw = GraphLifetime::of(stream.get()) == nullptr; });
            fault.disarm();
            EXPECT_EQ(threw, fault.fired());
            auto const lifetime = GraphLifetime::of(stream.get());
            graph.reset();
            EXPECT_TRUE(lifetime->isGone());
            EXPECT_EQ(liveObjects(), before);
        });
    EXPECT_EQ(faults, 3);
}

TEST(RelaxedCapture, RestoresTheThreadsMode)
{
    auto mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    require(cuThreadExchangeStreamCaptureMode(&mode));
    {
        RelaxedCapture const relaxed;
    }
    require(cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

} // namespace
} // namespace tensorhold::test
