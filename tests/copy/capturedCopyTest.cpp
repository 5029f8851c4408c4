// Copies and fills under graph capture.

#include "copy/region.h"
#include "support/expect.h"
#include "support/graph.h"
#include "tensorhold/memory/pinned.h"

namespace tensorhold::test
{
namespace
{

using CapturedCopy = WithCopyStream;
using Kind = Transfer::Kind;

TEST_F(CapturedCopy, RunsAtEachLaunchWithWhatTheSourceThenHolds)
{
    forEachTransfer(routesAmong({Place::kPINNED, Place::kMANAGED, Place::kGPU}),
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            CapturedGraph graph{stream};
            transfer.run(stream);
            graph.end();
            finish(stream);
            EXPECT_TRUE(transfer.to.isAsExpected()) << "before any launch";
            for (int launch = 0; launch < 2; ++launch)
            {
                transfer.renew();
                graph.launch(stream);
                finish(stream);
                EXPECT_TRUE(transfer.to.isAsExpected()) << "launch " << launch;
            }
            graph.reset();
        });
}

TEST_F(CapturedCopy, WorksOnRawAndPerThreadStreams)
{
    forEachTransfer({{Place::kPINNED, Place::kGPU}, {Place::kGPU, Place::kPINNED}},
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            for (auto* const handle : {stream.get(), cudaStreamPerThread})
            {
                CapturedGraph graph{handle};
                transfer.run(handle);
                graph.end();
                transfer.renew();
                graph.launch(handle);
                graph.reset();
                EXPECT_TRUE(transfer.to.isAsExpected());
            }
        });
}

TEST_F(CapturedCopy, KeepsASourceThatWasFreed)
{
    forEachTransfer({{Place::kPINNED, Place::kGPU}, {Place::kPINNED_POOL, Place::kGPU}, {Place::kGPU, Place::kPINNED},
                        {Place::kGPU_SYNC, Place::kPINNED}, {Place::kPINNED_POOL, Place::kPINNED}},
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            transfer.renew();
            CapturedGraph graph{stream};
            transfer.run(stream);
            graph.end();
            transfer.from.free();
            trimPinned();
            Region const next{route.from, transfer.from.model().size()};
            graph.launch(stream);
            graph.reset();
            EXPECT_TRUE(transfer.to.isAsExpected());
        });
}

TEST_F(CapturedCopy, KeepsADestinationThatWasFreed)
{
    forEachTransfer({{Place::kPINNED, Place::kGPU}, {Place::kGPU, Place::kPINNED_POOL}},
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            CapturedGraph graph{stream};
            transfer.run(stream);
            graph.end();
            transfer.to.free();
            Region const next{route.to, transfer.to.model().size()};
            graph.launch(stream);
            graph.reset();
            EXPECT_TRUE(next.isAsExpected());
        });
}

TEST_F(CapturedCopy, MayOverlapItsSource)
{
    for (auto const place : {Place::kGPU, Place::kPINNED})
    {
        Region region{place, 8 * kKiB};
        auto const square = region.tensor(DataType::kFLOAT, dims({40, 40}));
        auto const front = region.bytes().narrow(0, 0, 8000);
        auto const back = region.bytes().narrow(0, 3, 8000);
        CapturedGraph graph{stream};
        copy(square.permute({1, 0}), square, stream);
        copy(front, back, stream);
        graph.end();
        Region const bystander{Place::kGPU, 8 * kKiB};
        for (int launch = 0; launch < 2; ++launch)
        {
            region.expectCopy(region, square.permute({1, 0}), square);
            region.expectCopy(region, front, back);
            graph.launch(stream);
        }
        graph.reset();
        EXPECT_TRUE(region.isAsExpected()) << place;
        EXPECT_TRUE(bystander.isAsExpected()) << place;
    }
}

TEST_F(CapturedCopy, AFillRunsAtEachLaunch)
{
    for (auto const place : {Place::kGPU, Place::kPINNED, Place::kMANAGED})
    {
        Region region{place, kKiB};
        auto const matrix = region.tensor(DataType::kINT32, dims({15, 16}));
        CapturedGraph graph{stream};
        fill(matrix, 0, stream);
        fill(matrix.select(0, 2), 300, stream);
        fill(matrix.select(1, 3), 7, stream);
        graph.end();
        EXPECT_TRUE(region.isAsExpected()) << place;
        for (int launch = 0; launch < 2; ++launch)
        {
            region.scramble();
            region.expectFill(matrix, 0);
            region.expectFill(matrix.select(0, 2), 300);
            region.expectFill(matrix.select(1, 3), 7);
            graph.launch(stream);
            finish(stream);
            EXPECT_TRUE(region.isAsExpected()) << place;
        }
        graph.reset();
    }
}

TEST_F(CapturedCopy, RefusesPageableMemoryAndLeavesTheCaptureIntact)
{
    Transfer captured{{Place::kPINNED, Place::kGPU}, Kind::kCONTIGUOUS};
    forEachTransfer({{Place::kCPU, Place::kGPU}, {Place::kGPU, Place::kCPU}, {Place::kCPU, Place::kPINNED},
                        {Place::kMANAGED, Place::kCPU}},
        [&](Route route, Kind kind)
        {
            Transfer const small{route, kind, 1};
            Transfer const large{route, kind, 300};
            CapturedGraph graph{stream};
            EXPECT_THROW_WITH(small.run(stream), Error, "captur");
            EXPECT_THROW_WITH(large.run(stream), Error, "captur");
            captured.run(stream);
            ASSERT_EQ(graph.tryEnd(), CUDA_SUCCESS);
            captured.renew();
            graph.launch(stream);
            graph.reset();
            EXPECT_TRUE(captured.to.isAsExpected());
            EXPECT_TRUE(small.to.isAsExpected());
            EXPECT_TRUE(large.to.isAsExpected());
        });
}

TEST_F(CapturedCopy, IsNotRuinedByCopiesOnAnotherStream)
{
    CudaStream const other;
    forEachTransfer(mainRoutes(),
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind, kind == Kind::kCONTIGUOUS ? 600 : 3};
            transfer.renew();
            trimPinned();
            CapturedGraph graph{stream};
            transfer.run(other);
            EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
            finish(other);
            EXPECT_TRUE(transfer.to.isAsExpected());
        });
}

} // namespace
} // namespace tensorhold::test
