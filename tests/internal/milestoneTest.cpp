#include "lifetime/milestone.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(Milestone, IsReachedWithItsStreamsWorkEvenIfTheStreamIsGone)
{
    std::optional<CudaStream> stream{std::in_place};
    test::StreamGate gate{*stream};
    auto milestone = useBy(*stream).end;
    EXPECT_NE(milestone.getUnfencedStream(), nullptr);
    stream.reset();
    DeviceFences none{DeviceFences::For::kNOTHING};
    EXPECT_FALSE(milestone.poll(none));
    gate.release();
    milestone.fence(none)->synchronize();
    EXPECT_TRUE(milestone.poll(none));
}

TEST(Milestone, DoesNotAbsorbAFenceOfUnknownAge)
{
    auto milestone = Milestone::ofDevice(0, Fence::afterDevice(0));
    EXPECT_FALSE(milestone.absorb(Milestone::ofDevice(0, Fence::afterDevice(0))));
    EXPECT_TRUE(milestone.absorb(Milestone::ofDevice(0)));
    EXPECT_TRUE(milestone.waitsForWholeDevice());
}

TEST(DeviceFences, PlacesOneFenceAndOnlyForTheMemoryAllowed)
{
    EXPECT_EQ(DeviceFences{DeviceFences::For::kNOTHING}.of(0), nullptr);
    DeviceFences own{DeviceFences::For::kOWN_MEMORY};
    auto silent = Milestone::ofSilentFree(0);
    EXPECT_EQ(silent.fence(own), nullptr);
    auto const fence = Milestone::ofDevice(0).fence(own);
    EXPECT_NE(fence, nullptr);
    EXPECT_EQ(silent.fence(own), fence);
}

TEST(DeviceFences, GivesALaterFreeNoFenceFromBeforeIt)
{
    DeviceFences deviceFences;
    auto const earlier = deviceFences.of(0);
    auto const later = Milestone::ofSilentFree(0).fence(deviceFences);
    EXPECT_NE(later, nullptr);
    EXPECT_NE(later, earlier);
}

TEST(DeviceFences, PlacesNoneDuringAKnownCapture)
{
    CudaStream const stream;
    test::CapturedGraph graph{stream};
    EXPECT_EQ(DeviceFences{}.of(0), nullptr);
    EXPECT_THROW_WITH(awaitAllDevices("sleep"), Error, "sleep", "captured");
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

} // namespace
} // namespace tensorhold::detail::pool
