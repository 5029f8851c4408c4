// The pages of a sparse tensor: where they come from, when they leave, and how they count and sleep.

#include "io/scratchFolder.h"
#include "support/blockedStream.h"
#include "support/child.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tags/sparseFixtures.h"
#include "tensorhold/io/trace.h"

#include <thread>

namespace tensorhold::test
{
namespace
{

TEST(Sparse, TakesThePoolsIdlePagesAsZerosAndReturnsThem)
{
    DevicePool pool{{.limit = 4 * kPage}};
    CudaStream const stream;
    auto blocks = std::vector{take(pool, kPage, stream), take(pool, kPage, stream), take(pool, 2 * kPage, stream)};
    std::ranges::for_each(blocks, [&](Span block) { fill(block, 9, stream); });
    freeAll(pool, blocks, stream);
    stream.synchronize();
    {
        PagedTensor const paged{16, pool};
        commit(paged.pages(3, 4));
        EXPECT_GT(pool.getStats().pagesMoved, 0);
        EXPECT_TRUE(readsAs(paged.span(3, 4), 0, stream));
        fill(paged.span(3, 4), 1, stream);
        auto const created = pool.getStats().pagesCreated;
        decommit(paged.pages(4, 2));
        pool.free(filled(take(pool, 2 * kPage, stream), 2, stream).data, stream);
        commit(paged.pages(12, 2));
        EXPECT_EQ(pool.getStats().pagesCreated, created);
        EXPECT_EQ(paged.draw(), "...C..C.....CC..");
        EXPECT_TRUE(readsAs(paged.span(12, 2), 0, stream));
        EXPECT_TRUE(readsAs(paged.span(3), 1, stream) && readsAs(paged.span(6), 1, stream));
    }
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST(Sparse, ACommitWaitsForNoStream)
{
    DevicePool pool;
    CudaStream const stream;
    PagedTensor const paged{8, pool};
    commit(paged.pages(0));
    BlockedStream busy;
    fill(paged.span(0), 1, busy);
    commit(paged.pages(0, 8));
    EXPECT_TRUE(readsAs(paged.span(1, 7), 0, stream));
    EXPECT_FALSE(busy.isReleased());
    busy.release();
    EXPECT_TRUE(readsAs(paged.span(0), 1, busy));
}

TEST(Sparse, DecommittedPagesWaitForQueuedWork)
{
    DevicePool pool;
    CudaStream const stream;
    PagedTensor const paged{8, pool};
    commit(paged.pages(0, 4));
    BlockedStream busy;
    fill(paged.span(0, 4), 1, busy);
    decommit(paged.pages(0, 4));
    EXPECT_EQ(pool.getStats().heldBytes, 4 * kPage);
    EXPECT_EQ(pool.getStats().liveBytes, 0);
    auto const others = drain(pool, kLarge, 2, stream);
    commit(paged.pages(4, 4));
    EXPECT_FALSE(busy.isReleased());
    busy.release();
    synchronize(busy);
    EXPECT_TRUE(allHold(others, 2) && readsAs(paged.span(4, 4), 0, stream));
    pool.trim();
    EXPECT_EQ(pool.getStats().heldBytes, 0);
}

TEST(Sparse, APageThatIsTakenBackIsZeroedBehindTheWorkThatStillUsesIt)
{
    DevicePool pool;
    CudaStream const stream;
    PagedTensor const paged{3, pool};
    commit(paged.pages(0, 3));
    BlockedStream busy;
    fill(paged.span(0, 3), 1, busy);
    decommit(paged.pages(0, 3));
    commit(paged.pages(1));
    fill({paged.span(1).data, kMiB}, 2, stream);
    EXPECT_FALSE(busy.isReleased());
    EXPECT_EQ(pool.getStats().reservedBytes, 3 * kPage);
    pool.validate();
    busy.release();
    synchronize(busy);
    EXPECT_TRUE(readsAs({paged.span(1).data, kMiB}, 2, stream) && readsAs({paged.span(1).at(kMiB), kMiB}, 0, stream));
}

//! Commits a page whose zeros have to wait, and then copies into it on a stream of device 1. True if the copy lasts.
bool keepsACopyFromAnotherDevice()
{
    DevicePool pool;
    PagedTensor const paged{1, pool};
    commit(paged.pages(0));
    BlockedStream busy;
    decommit(paged.pages(0));
    commit(paged.pages(0));

    common::setDevice(1);
    DevicePool otherPool{{.device = 1}};
    CudaStream const other;
    auto const source = take(otherPool, kPage, other);
    fill(source, 9, other);
    auto from = paged.pages(0);
    from.data = source.data;
    from.device = 1;
    copy(from, paged.pages(0), other);
    bool const hasNotWaited = !busy.isReleased();
    busy.releaseAfter(std::chrono::milliseconds{100});
    other.synchronize();
    otherPool.free(source.data, other);
    common::setDevice(0);
    return hasNotWaited && readsAs(paged.span(0), 9, busy);
}

TEST(Sparse, TheZerosComeBeforeACopyOnAnotherDevicesStream)
{
    SKIP_UNLESS_DEVICES(2);
    SKIP_UNLESS_STAND_IN("the real driver may wait for a blocked stream when it starts a device");
    // In a fresh process, device 1 comes into use only after the commit.
    EXPECT_EXIT(_exit(keepsACopyFromAnotherDevice() ? EXIT_SUCCESS : EXIT_FAILURE), testing::ExitedWithCode(0), "");
    common::setDevice(1);
    common::setDevice(0);
    EXPECT_TRUE(keepsACopyFromAnotherDevice());
}

//! Starts device 1 as another library would, and leaves the current device as it is.
CUstream makeStreamOnSecondDevice()
{
    CUcontext first{};
    CUcontext second{};
    CUstream stream{};
    require(cuCtxGetCurrent(&first));
    require(cuDevicePrimaryCtxRetain(&second, 1));
    require(cuCtxSetCurrent(second));
    require(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    require(cuCtxSetCurrent(first));
    return stream;
}

TEST(Sparse, TheZerosComeBeforeTheUsersOwnCopyOnADeviceThatTheLibraryHasNotUsed)
{
    SKIP_UNLESS_DEVICES(2);
    SKIP_UNLESS_STAND_IN("the real driver may wait for a blocked stream when it starts a device");
    auto const keepsTheCopy = []
    {
        DevicePool pool;
        PagedTensor const paged{1, pool};
        commit(paged.pages(0));
        BlockedStream busy;
        decommit(paged.pages(0));
        auto* const other = makeStreamOnSecondDevice();
        commit(paged.pages(0));

        CUcontext first{};
        CUcontext second{};
        CUdeviceptr source{};
        require(cuCtxGetCurrent(&first));
        require(cuStreamGetCtx(other, &second));
        require(cuCtxSetCurrent(second));
        require(cuMemAlloc(&source, kPage));
        require(cuMemsetD8Async(source, 9, kPage, other));
        require(cuMemcpyPeerAsync(devicePointer(paged.span(0).data), first, source, second, kPage, other));
        require(cuCtxSetCurrent(first));
        busy.releaseAfter(std::chrono::milliseconds{100});
        require(cuStreamSynchronize(other));
        return readsAs(paged.span(0), 9, busy);
    };
    EXPECT_EXIT(_exit(keepsTheCopy() ? EXIT_SUCCESS : EXIT_FAILURE), testing::ExitedWithCode(0), "");
}

TEST(Sparse, DecommittedPagesWaitForTheUsersOwnWorkOnAnotherDevice)
{
    SKIP_UNLESS_DEVICES(2);
    DevicePool pool;
    PagedTensor const paged{1, pool};
    PagedTensor const next{1, pool};
    commit(paged.pages(0));
    auto* const other = makeStreamOnSecondDevice();
    StreamGate gate{other};
    decommit(paged.pages(0));
    commit(next.pages(0));
    EXPECT_EQ(pool.getStats().heldBytes, kPage);
    gate.release();
    pool.trim();
    EXPECT_EQ(pool.getStats().reservedBytes, kPage);
    require(cuStreamDestroy(other));
}

TEST(Sparse, AGraphStaysValidAcrossCommits)
{
    DevicePool pool;
    CudaStream const stream;
    PagedTensor const paged{4, pool};
    commit(paged.pages(1));
    CapturedGraph graph{stream};
    commit(paged.pages(0));
    fill({paged.span(0).data, kMiB}, 1, stream);
    decommit(paged.pages(1));
    graph.end();
    for (int round = 0; round < 3; ++round)
    {
        decommit(paged.pages(0, 4));
        pool.trim();
        EXPECT_EQ(pool.getStats().reservedBytes, 0);
        commit(paged.pages(0, 2 + round));
        graph.launch(stream);
        EXPECT_TRUE(readsAs({paged.span(0).data, kMiB}, 1, stream));
        EXPECT_TRUE(readsAs({paged.span(0).at(kMiB), kMiB + kPage}, 0, stream));
    }
}

TEST(Sparse, AGraphThatOurCopyIsInKeepsDecommittedPages)
{
    DevicePool pool;
    CudaStream const stream;
    PagedTensor const paged{4, pool};
    commit(paged.pages(0, 2));
    CapturedGraph graph{stream};
    tensorhold::fill(paged.pages(0, 2), 5, stream);
    graph.end();
    decommit(paged.pages(0, 2));
    pool.trim();
    EXPECT_EQ(pool.getStats().heldBytes, 2 * kPage);
    graph.launch(stream);
    stream.synchronize();
    commit(paged.pages(0));
    EXPECT_TRUE(readsAs(paged.span(0), 0, stream));
    graph.reset();
    pool.trim();
    EXPECT_EQ(pool.getStats().reservedBytes, kPage);
}

TEST(Sparse, KeepPagesKeepsTheMemoryButNoDecommittedPage)
{
    DevicePool pool;
    CudaStream const stream;
    PagedTensor paged{4, pool};
    auto kept = ITensor::view(paged.tensor)->keepPages();
    pool.recordStream(paged.span(0).data, stream); // As an export to PyTorch does, with no first page.
    paged.tensor.reset();
    commit(paged.pages(1, 2));
    decommit(paged.pages(1));
    pool.trim();
    EXPECT_EQ(pool.getStats().reservedBytes, kPage);
    EXPECT_TRUE(readsAs(paged.span(2), 0, stream));
    kept.reset();
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST(Sparse, CountsItsPagesUnderItsTagAndLimits)
{
    DevicePool pool{{.limit = 6 * kPage}};
    CudaStream const stream;
    auto const paged = [&]
    {
        TagScope const scope{ownTag(), {.limit = 4 * kPage}};
        return PagedTensor{16, pool};
    }();
    commit(paged.pages(2, 3).narrow(1, 0, 1));
    fill(paged.span(2, 3), 1, stream);
    EXPECT_EQ(statsOf(ownTag()).gpu.liveBytes, 3 * kPage);
    EXPECT_THROW_WITH(commit(paged.pages(1, 5)), OutOfMemory, "commit", ownTag(), "limit is 8388608");
    TagScope const lifted{ownTag(), {.limit = TagOptions::kNoLimit}};
    EXPECT_THROW_WITH(commit(paged.pages(0, 7)), OutOfMemory, "commit", "limit is 12582912");
    EXPECT_EQ(paged.draw(), "..CCC...........");
    EXPECT_TRUE(readsAs(paged.span(2, 3), 1, stream));
    decommit(paged.pages(0, 4));
    EXPECT_EQ(statsOf(ownTag()).gpu.liveBytes, kPage);
    EXPECT_EQ(statsOf(ownTag()).gpu.peakBytes, 3 * kPage);
    EXPECT_EQ(pool.getStats().liveBytes, kPage);
    commit(paged.pages(8, 5));
    pool.validate();
}

TEST(Sparse, ACommitThatTheDriverFailsChangesNothing)
{
    SKIP_UNLESS_STAND_IN("it injects faults");
    auto const faults = failEachCallInTurn(
        [](InjectedFault& fault)
        {
            fault.disarm();
            DevicePool pool;
            CudaStream const stream;
            PagedTensor const paged{6, pool};
            commit(paged.pages(1, 3));
            filled(paged.span(1, 3), 1, stream);
            decommit(paged.pages(2));
            auto const counted = MemoryCounters::getInstance().getGpu();
            try
            {
                fault.arm();
                commit(paged.pages(0, 6));
                fault.disarm();
            }
            catch (Error const&)
            {
                fault.disarm();
                EXPECT_EQ(paged.draw(), ".C.C..") << fault.function();
                EXPECT_EQ(pool.getStats().liveBytes, 2 * kPage);
                EXPECT_EQ(MemoryCounters::getInstance().getGpu(), counted);
                pool.validate();
                commit(paged.pages(0, 6));
            }
            EXPECT_TRUE(readsAs(paged.span(1), 1, stream) && readsAs(paged.span(2), 0, stream)) << fault.function();
        });
    EXPECT_GT(faults, 8);
}

TEST(Sparse, SleepsAndWakesWithItsHoles)
{
    DevicePool pool;
    CudaStream const stream;
    TagScope const scope{ownTag(), kSleepable};
    PagedTensor const paged{8, pool};
    commit(paged.pages(1, 6));
    fill(paged.span(1, 6), 1, stream);
    decommit(paged.pages(3, 2));
    EXPECT_GE(sleepTag(ownTag()), 4 * kPage);
    EXPECT_EQ(pool.getStats().reservedBytes, 0);
    EXPECT_EQ(statsOf(ownTag()).sleepingBytes, 4 * kPage);
    EXPECT_EQ(paged.tensor->getMemory().getCommittedBytes(), 4 * kPage);
    EXPECT_THROW_WITH(commit(paged.pages(0)), Error, "commit", "asleep");
    EXPECT_THROW_WITH(tensorhold::fill(paged.pages(1), 0, stream), Error, "asleep");
    decommit(*ITensor::slice(paged.tensor, 6, 1));
    pool.validate();
    wakeTag(ownTag());
    EXPECT_EQ(paged.draw(), ".CC..C..");
    commit(paged.pages(6));
    EXPECT_TRUE(readsAs(paged.span(1, 2), 1, stream) && readsAs(paged.span(5), 1, stream));
    EXPECT_TRUE(readsAs(paged.span(6), 0, stream));

    sleepTag(ownTag(), SleepContents::kDROP);
    wakeTag(ownTag());
    EXPECT_EQ(paged.draw(), ".CC..CC.");
    EXPECT_TRUE(readsAs(paged.span(1, 2), 0, stream) && readsAs(paged.span(5, 2), 0, stream));
    trimPinned();
}

TEST(Sparse, ATraceHasEachCommittedRunAsABlock)
{
    ScratchFolder const folder;
    DevicePool pool;
    startTrace(folder.path("trace.csv"));
    {
        PagedTensor const paged{8, pool};
        commit(paged.pages(1, 5));
        decommit(paged.pages(3));
    }
    stopTrace();
    auto const trace = readTrace(folder.path("trace.csv"));
    EXPECT_EQ(trace.peakLiveBytes, 5 * kPage);
    EXPECT_EQ(trace.calls.size(), 2 * 3);
    EXPECT_EQ(trace.unknownFrees + trace.closingFrees.size(), 0);
}

TEST(Sparse, HostPagesReturnAtOnceAndComeBackAsZeros)
{
    DevicePool pool{{.pages = PageKind::kHOST}};
    PagedTensor const paged{2, pool};
    auto* const bytes = static_cast<std::uint8_t*>(paged.tensor->data());
    commit(*paged.tensor);
    std::fill_n(bytes, 2 * kPage, 1);
    auto hold = pool.hold(bytes);
    EXPECT_THROW_WITH(decommit(paged.pages(0)), Error, "has a hold");
    EXPECT_EQ(bytes[0], 1);
    hold.reset();

    decommit(paged.pages(0));
    EXPECT_EQ(pool.getStats().reservedBytes, kPage);
    commit(paged.pages(0));
    EXPECT_EQ(std::count(bytes, bytes + kPage, 0), kPage);
    EXPECT_EQ(bytes[kPage], 1);
}

TEST(Sparse, DroppedOnesGiveTheirAddressesBackWhenThoseRunOut)
{
    SKIP_UNLESS_STAND_IN("it injects a fault");
    DevicePool pool;
    commit(*PagedTensor{1, pool}.tensor);
    InjectedFault const fault{1, "cuMemAddressReserve", CUDA_ERROR_OUT_OF_MEMORY};
    PagedTensor const next{1, pool};
    EXPECT_EQ(pool.getStats().heldBytes, 0);
}

TEST(Sparse, AForkedChildHasASnapshotOfACpuOne)
{
    SparseTensor tensor{bytesShape(4 * kPage), DataType::kUINT8, MemoryType::kCPU};
    auto const all = TensorRef::of(tensor);
    auto const page = all.narrow(0, kPage, kPage);
    commit(page);
    auto* const byte = static_cast<std::uint8_t*>(page.data);
    *byte = 1;
    EXPECT_TRUE(succeedsInAChild(
        [&]
        {
            bool const hasContents = *byte == 1;
            tensorhold::fill(page.narrow(0, 0, 1), 2);
            SparseTensor own{bytesShape(kPage), DataType::kUINT8, MemoryType::kCPU};
            commit(own);
            return hasContents && *byte == 2 && getPointerInfo(all.data).type == MemoryType::kCPU
                && throwsWith<Error>([&] { tensorhold::fill(all, 0); }, {"have no pages"})
                && throwsWith<Error>([&] { commit(all); }, {"commit", "fork"})
                && throwsWith<Error>([&] { decommit(all); }, {"decommit", "fork"});
        }));
    EXPECT_EQ(*byte, 1);
}

TEST(Sparse, ThreadsCommitTheirOwnPagesOfOneTensor)
{
    DevicePool pool{{.limit = 4 * kPage}};
    PagedTensor const paged{6, pool};
    std::vector<std::jthread> threads;
    for (int index = 0; index < 3; ++index)
    {
        threads.emplace_back(
            [&, index]
            {
                common::setDevice(0);
                CudaStream const stream;
                for (int round = 0; round < 20; ++round)
                {
                    auto const page = 2 * index + round % 2;
                    Span const start{paged.span(page).data, kKiB};
                    commit(paged.pages(page));
                    EXPECT_TRUE(readsAs(start, 0, stream));
                    fill(start, 1, stream);
                    decommit(paged.pages(page));
                }
            });
    }
    threads.clear();
    EXPECT_TRUE(trimsToNothing(pool));
}

} // namespace
} // namespace tensorhold::test
