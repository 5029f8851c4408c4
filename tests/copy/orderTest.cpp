// When a copy happens, on which stream, and how long it keeps its memory.

#include "copy/region.h"
#include "support/blockedStream.h"
#include "support/standIn.h"
#include "tensorhold/core/threads.h"
#include "tensorhold/device/device.h"
#include "tensorhold/memory/devicePool.h"

#include <cstring>
#include <future>

namespace tensorhold::test
{
namespace
{

using CopyOrder = WithCopyStream;
using Kind = Transfer::Kind;

constexpr std::uint8_t kExactByte = 0x40; //!< Four of them are a float that bf16 rounds to two of them.

//! Queues a write of the whole source, which a copy in stream order must see.
void queueWriteOfSource(Transfer& transfer, StreamRef stream)
{
    auto& model = transfer.from.model();
    fillDevice(transfer.from.data(), kExactByte, model.size(), stream);
    std::memset(model.data(), kExactByte, model.size());
}

void expectWriteOfSource(Transfer& transfer)
{
    transfer.to.expectFill(transfer.destination, kExactByte * 0x01010101U);
}

TEST_F(CopyOrder, ACopyOfGpuOrManagedMemoryIsQueued)
{
    auto routes = routesAmong({Place::kPINNED, Place::kMANAGED, Place::kGPU});
    routes.erase(routes.begin());
    forEachTransfer(routes,
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            ASSERT_TRUE(transfer.works(stream));
            StreamGate gate{stream};
            queueWriteOfSource(transfer, stream);
            transfer.run(stream);
            EXPECT_TRUE(transfer.to.isAsExpected());
            gate.release();
            finish(stream);
            expectWriteOfSource(transfer);
            EXPECT_TRUE(transfer.to.isAsExpected());
        });
}

TEST_F(CopyOrder, ACopyThatTheHostFinishesWaitsForTheStream)
{
    forEachTransfer({{Place::kGPU, Place::kCPU}, {Place::kPINNED, Place::kCPU}, {Place::kMANAGED, Place::kCPU},
                        {Place::kPINNED, Place::kPINNED}},
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            expectWriteOfSource(transfer);
            StreamGate gate{stream};
            queueWriteOfSource(transfer, stream);
            gate.releaseAfter(std::chrono::milliseconds{10});
            transfer.run(stream);
            EXPECT_TRUE(gate.isReleased());
            EXPECT_TRUE(transfer.to.isAsExpected());
        });
}

TEST_F(CopyOrder, APageableSourceIsFreeOnReturnAndLandsAfterEarlierWork)
{
    forEachTransfer({{Place::kCPU, Place::kGPU}, {Place::kCPU, Place::kPINNED}, {Place::kCPU, Place::kMANAGED}},
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            std::ranges::fill(transfer.to.model(), 9);
            transfer.renew();
            StreamGate gate{stream};
            fillDevice(transfer.to.data(), 9, transfer.to.model().size(), stream);
            gate.releaseAfter(std::chrono::milliseconds{10});
            transfer.run(stream);
            transfer.from.scramble();
            finish(stream);
            EXPECT_TRUE(transfer.to.isAsExpected());
        });
}

TEST_F(CopyOrder, PageableMemoryAloneIgnoresTheStreamAndTheDriver)
{
    auto const calls = [] { return onStandIn() ? callCount() : 0; };
    BlockedStream const busy;
    for (auto const kind : Transfer::kKinds)
    {
        Transfer transfer{{Place::kCPU, Place::kCPU}, kind};
        transfer.renew();
        transfer.from.expectFill(transfer.source, 0);
        auto const before = calls();
        transfer.run(busy);
        fill(transfer.source, 0, busy);
        EXPECT_EQ(calls(), before) << kind;
        EXPECT_TRUE(transfer.to.isAsExpected()) << kind;
        EXPECT_TRUE(transfer.from.isAsExpected()) << kind;
    }
}

TEST_F(CopyOrder, RawAndDefaultStreamsServeEveryRoute)
{
    forEachTransfer(mainRoutes(),
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            for (auto* const handle : {stream.get(), cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread})
            {
                EXPECT_TRUE(transfer.works(handle)) << "on stream " << handle;
            }
        });
}

TEST_F(CopyOrder, AStagedCopyOnADefaultStreamStaysOnTheCallersStream)
{
    // To a worker thread, the same handle would mean another stream or another device.
    setThreadLimit(4);
    for (auto* const handle : {cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread})
    {
        Transfer down{{Place::kGPU, Place::kCPU}, Kind::kCONTIGUOUS, 1500};
        Transfer up{{Place::kCPU, Place::kGPU}, Kind::kCONTIGUOUS, 1500};
        ASSERT_TRUE(up.works(handle));
        std::ranges::fill(up.to.model(), 9);
        up.renew();
        {
            StreamGate gate{handle};
            fillDevice(up.to.data(), 9, up.to.model().size(), handle);
            gate.releaseAfter();
            up.run(handle);
            finish(handle);
            EXPECT_TRUE(up.to.isAsExpected()) << "on stream " << handle;
        }
        StreamGate gate{handle};
        queueWriteOfSource(down, handle);
        down.to.expectCopy(down.from, down.source, down.destination);
        gate.releaseAfter();
        down.run(handle);
        EXPECT_TRUE(down.to.isAsExpected()) << "on stream " << handle;
    }
}

TEST_F(CopyOrder, AThreadThatHasNotUsedTheGpuMayCopy)
{
    forEachTransfer(mainRoutes(),
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            for (auto const where : {StreamRef{stream}, StreamRef{stream.get()}, StreamRef{}})
            {
                transfer.renew();
                std::async(std::launch::async, [&] { transfer.run(where); }).get();
                finish(where);
                EXPECT_TRUE(transfer.to.isAsExpected());
            }
        });
}

TEST_F(CopyOrder, ARawStreamMayBelongToAnotherDevice)
{
    SKIP_UNLESS_DEVICES(2);
    common::setDevice(1);
    CudaStream const other;
    common::setDevice(0);
    forEachTransfer(routesAmong({Place::kCPU, Place::kPINNED, Place::kGPU, Place::kOTHER_GPU}),
        [&](Route route, Kind kind) {
            EXPECT_TRUE((Transfer{route, kind}.works(other.get())));
        });
    EXPECT_EQ(common::getDevice(), 0);
}

TEST_F(CopyOrder, ARawStreamMayBeDestroyedWhileItsCopyIsQueued)
{
    forEachTransfer({{Place::kCPU, Place::kGPU}, {Place::kPINNED_POOL, Place::kGPU}, {Place::kGPU, Place::kGPU}},
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind, 20};
            transfer.renew();
            CUstream raw{};
            require(cuStreamCreate(&raw, CU_STREAM_NON_BLOCKING));
            transfer.run(raw);
            require(cuStreamDestroy(raw));
            transfer.from.free();
            require(cuCtxSynchronize());
            EXPECT_TRUE(transfer.to.isAsExpected());
        });
}

TEST_F(CopyOrder, APooledSourceThatIsFreedEarlyIsNotHandedOutAgain)
{
    forEachTransfer({{Place::kPINNED_POOL, Place::kGPU}, {Place::kGPU, Place::kGPU}, {Place::kGPU, Place::kPINNED}},
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            ASSERT_TRUE(transfer.works(stream));
            transfer.renew();
            StreamGate gate{stream};
            transfer.run(stream);
            transfer.from.free();
            Region const next{route.from, transfer.from.model().size()};
            EXPECT_NE(next.data(), transfer.from.data());
            gate.release();
            finish(stream);
            EXPECT_TRUE(transfer.to.isAsExpected());
        });
}

TEST_F(CopyOrder, APooledDestinationThatIsFreedEarlyIsNotHandedOutAgain)
{
    forEachTransfer({{Place::kGPU, Place::kPINNED_POOL}, {Place::kGPU, Place::kGPU}, {Place::kPINNED, Place::kGPU}},
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            ASSERT_TRUE(transfer.works(stream));
            StreamGate gate{stream};
            transfer.run(stream);
            transfer.to.free();
            Region const next{route.to, transfer.to.model().size()};
            gate.release();
            finish(stream);
            EXPECT_TRUE(next.isAsExpected());
        });
}

TEST_F(CopyOrder, ABlockThatIsFreedBeforeItsFillIsNotHandedOutAgain)
{
    Region region{Place::kGPU, kKiB};
    StreamGate gate{stream};
    fill(region.tensor(DataType::kINT64, dims({128})).flip(0), 5, stream);
    region.free();
    Region const next{Place::kGPU, kKiB};
    gate.release();
    finish(stream);
    EXPECT_TRUE(next.isAsExpected());
}

TEST_F(CopyOrder, APoolOfTheCallersOwnKeepsSuchABlockToo)
{
    DevicePool pool;
    StreamGate gate{stream};
    auto* const block = pool.allocate(kKiB);
    fill(TensorRef::of(block, DataType::kUINT8, dims({kKiB})), 1, stream);
    pool.free(block);
    EXPECT_NE(pool.allocate(kKiB), block);
    gate.release();
}

TEST_F(CopyOrder, APlainSourceMayBeFreedWhileItsCopyIsQueued)
{
    forEachTransfer({{Place::kPINNED, Place::kGPU}, {Place::kMANAGED, Place::kGPU}, {Place::kGPU_SYNC, Place::kGPU}},
        [&](Route route, Kind kind)
        {
            Transfer transfer{route, kind};
            transfer.renew();
            StreamGate gate{stream};
            gate.releaseAfter(std::chrono::milliseconds{10});
            transfer.run(stream);
            transfer.from.free();
            Region const next{route.from, transfer.from.model().size()};
            finish(stream);
            EXPECT_TRUE(transfer.to.isAsExpected());
        });
}

} // namespace
} // namespace tensorhold::test
