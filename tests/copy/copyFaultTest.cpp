// Each driver call of a copy fails in turn.

#include "copy/cache.h"
#include "support/standIn.h"
#include "tensorhold/core/log.h"
#include "tensorhold/core/threads.h"
#include "tensorhold/memory/pinned.h"

#include <functional>

namespace tensorhold::test
{
namespace
{

using Kind = Transfer::Kind;

class CopyFault : public WithCopyStream
{
protected:
    void SetUp() override
    {
        SKIP_UNLESS_STAND_IN("injects faults");
        // A destructor logs the fault that it meets.
        setLogLevel(LogLevel::kOFF);
    }

    void TearDown() override
    {
        setLogLevel(mLogLevel);
    }

    //! `prepare` changes the data and the model of `to`. Then `run` must either do all its work, or throw Error and
    //! succeed when it is tried again.
    void expectRecovery(Region const& to, std::function<void()> const& prepare, std::function<void()> const& run)
    {
        std::size_t errors = 0;
        failEachCallInTurn(
            [&](InjectedFault& fault)
            {
                fault.disarm();
                prepare();
                fault.arm();
                try
                {
                    run();
                }
                catch (Error const& error)
                {
                    EXPECT_TRUE(fault.fired()) << error.what();
                    ++errors;
                    run();
                }
                fault.disarm();
                finish(stream);
                EXPECT_TRUE(to.isAsExpected()) << "after a fault in " << fault.function();
            });
        EXPECT_GT(errors, 0U);
    }

private:
    LogLevel mLogLevel = getLogLevel();
};

TEST_F(CopyFault, ACopyReportsItAndTheNextWorks)
{
    auto routes = routesAmong({Place::kCPU, Place::kPINNED_POOL, Place::kGPU});
    routes.front() = {Place::kGPU, Place::kOTHER_GPU};
    forEachTransfer(routes,
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind, 2};
            expectRecovery(
                transfer.to, [&] { transfer.renew(); }, [&] { transfer.run(stream); });
        });
}

TEST_F(CopyFault, AStagedCopyReportsItAndLosesNoStagingMemory)
{
    // A fault belongs to one thread.
    setThreadLimit(1);
    trimPinned();
    auto const pinned = getPinnedStats().bytes;
    for (auto const route : {Route{Place::kCPU, Place::kGPU}, Route{Place::kGPU, Place::kCPU}})
    {
        SCOPED_TRACE(route);
        Transfer transfer{route, Kind::kCONTIGUOUS, 200};
        auto const prepare = [&]
        {
            trimPinned();
            transfer.renew();
        };
        expectRecovery(transfer.to, prepare, [&] { transfer.run(stream.get()); });
    }
    trimPinned();
    EXPECT_EQ(getPinnedStats().bytes, pinned);
}

TEST_F(CopyFault, ACopyThroughScratchMemoryReportsItAndFreesTheScratch)
{
    Region region{Place::kGPU, 4 * kKiB};
    // The two share their span but no element, so that a second attempt gives the same result.
    auto const matrix = region.tensor(DataType::kFLOAT, dims({20, 40}));
    auto const source = matrix.narrow(1, 0, 20).permute({1, 0});
    auto const destination = matrix.narrow(1, 20, 20);
    auto const prepare = [&]
    {
        region.scramble();
        region.expectCopy(region, source, destination);
    };
    auto const used = BufferManager{}.memoryPoolUsed();
    expectRecovery(region, prepare, [&] { copy(source, destination, stream); });
    EXPECT_EQ(BufferManager{}.memoryPoolUsed(), used);
}

TEST_F(CopyFault, AFillReportsItAndTheNextWorks)
{
    for (auto const place : {Place::kGPU, Place::kMANAGED, Place::kPINNED})
    {
        Region region{place, kKiB};
        auto const matrix = region.tensor(DataType::kINT32, dims({16, 16}));
        for (auto const& destination : {matrix, matrix.select(1, 3)})
        {
            auto const prepare = [&]
            {
                region.scramble();
                region.expectFill(destination, 0);
            };
            expectRecovery(region, prepare, [&] { fill(destination, 0, stream); });
        }
    }
}

TEST_F(CopyFault, ABlockCopyReportsItAndTheNextWorks)
{
    for (auto const& size : {Geometry{3, 8, 64}, Geometry{1, 3, 512 * kKiB}})
    {
        Cache from{Place::kPINNED, Layout::kLAYER_FIRST, size};
        Cache to{Place::kGPU, Layout::kBLOCK_FIRST, size};
        Ids const sourceIds{2, 0};
        Ids const destinationIds{0, 1};
        auto const prepare = [&]
        {
            from.region.scramble();
            to.expectBlocks(from, sourceIds, destinationIds);
        };
        expectRecovery(
            to.region, prepare, [&] { copyBlocks(from.blocks, sourceIds, to.blocks, destinationIds, stream); });
    }
}

} // namespace
} // namespace tensorhold::test
