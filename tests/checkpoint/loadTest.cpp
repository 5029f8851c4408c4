#include "checkpoint/fixture.h"
#include "support/blockedStream.h"
#include "support/graph.h"
#include "support/standIn.h"

#include <random>

namespace tensorhold::test
{
namespace
{

using Load = CheckpointFixture;

//! 24 MiB, which is several pieces.
Shape const kLarge = ITensor::makeShape({1536, 4096});

TEST_F(Load, ATensorOfManyPiecesReachesEachMemory)
{
    auto const checkpoint = saveCounting(kLarge);
    auto const expected = countFrom(0, ITensor::volumeNonNegative(kLarge));
    for (auto const memory : kMemories)
    {
        for (bool const directIo : {false, true})
        {
            std::pair<std::size_t, std::size_t> last;
            LoadOptions const options{{[&](std::size_t done, std::size_t total) { last = {done, total}; }}, directIo};
            auto const tensor = checkpoint.load(mManager, memory, options).at("w");
            EXPECT_EQ(tensor->getMemoryType(), memory);
            EXPECT_TRUE(read(*tensor) == expected);
            EXPECT_EQ(last, std::pair(24 * kMiB, 24 * kMiB));
        }
    }
}

TEST_F(Load, RandomPartsEqualTheSameSlicesOfTheWhole)
{
    std::mt19937 random{1}; // NOLINT(cert-msc32-c,cert-msc51-cpp): reproducible
    auto const below = [&](std::int64_t count) { return static_cast<std::int64_t>(random() % count); };
    // Gaps between rows that are read through, and gaps that are not.
    for (auto const& shape : {ITensor::makeShape({5, 7, 3, 11}), ITensor::makeShape({6, 40, 3000})})
    {
        auto const checkpoint = saveCounting(shape);
        auto const whole = countFrom(0, ITensor::volumeNonNegative(shape));
        for (int round = 0; round < 32; ++round)
        {
            SCOPED_TRACE(round);
            auto expected = refOf(whole, shape);
            TensorPart part{"w"};
            for (auto count = below(4); count >= 0; --count)
            {
                auto const axis = static_cast<int>(below(shape.nbDims));
                auto const start = below(expected.shape.d[axis]);
                auto const length = 1 + below(expected.shape.d[axis] - start);
                part.slices.push_back({axis, start, length});
                expected = expected.narrow(axis, start, length);
            }
            auto const type = below(2) == 0 ? DataType::kINT32 : DataType::kINT64;
            auto const tensor = mManager.allocate(kMemories[round % 4], expected.shape, type);
            auto destination = TensorRef::of(*tensor);
            destination = below(2) == 0 ? destination : destination.flip(static_cast<int>(below(shape.nbDims)));
            checkpoint.loadInto(std::array{LoadTarget{part, destination}}, mManager.getStream(), {{}, below(2) == 0});
            ASSERT_TRUE(read(destination) == read(expected));
        }
    }
}

TEST_F(Load, AShardIsAnEqualPartOfAnAxis)
{
    auto const checkpoint = saveCounting(ITensor::makeShape({2, 4}));
    auto const tensors
        = checkpoint.load(std::array{LoadRequest{checkpoint.getShard("w", -1, 1, 2)}}, mManager, MemoryType::kGPU);
    EXPECT_EQ(read(*tensors.at(0)), (Values{2, 3, 6, 7}));
    EXPECT_THROW_WITH(checkpoint.getShard("w", 1, 0, 3), Error, "(2, 4)", "of 3 equal");
    EXPECT_THROW_WITH(checkpoint.getShard("w", 1, 0, 0), Error, "of 0 equal");
    EXPECT_THROW_WITH(checkpoint.getShard("x", 0, 0, 1), Error, "no tensor \"x\"");
}

TEST_F(Load, OneBadTargetLeavesAllUnwritten)
{
    auto const shape = ITensor::makeShape({4});
    auto const checkpoint = saveCounting(shape);
    Values const good(4, -1);
    Values const bad(3);
    std::array const targets{
        LoadTarget{{"w"}, refOf(good, shape)}, LoadTarget{{"w"}, refOf(bad, ITensor::makeShape({3}))}};
    EXPECT_THROW_WITH(checkpoint.loadInto(targets), Error, "\"w\"", "(4)", "(3)");
    EXPECT_EQ(good, Values(4, -1));
}

TEST_F(Load, FollowsTheWorkQueuedOnItsStream)
{
    auto const shape = ITensor::makeShape({1024});
    auto const checkpoint = saveCounting(shape);
    for (auto const memory : {MemoryType::kGPU, MemoryType::kPINNED})
    {
        auto const tensor = mManager.allocate(memory, shape, DataType::kINT32);
        mManager.getStream().synchronize();
        BlockedStream stream;
        fillDevice(tensor->data(), 0xFF, tensor->getSizeInBytes(), stream);
        stream.releaseAfter();
        checkpoint.loadInto(std::array{LoadTarget{{"w"}, TensorRef::of(*tensor)}}, stream);
        EXPECT_TRUE(stream.isReleased());
        EXPECT_EQ(read(*tensor), countFrom(0, 1024));
    }
}

TEST_F(Load, IsRefusedInACapture)
{
    auto const shape = ITensor::makeShape({4});
    auto const checkpoint = saveCounting(shape);
    auto const tensor = mManager.gpu(shape, DataType::kINT32);
    std::array const targets{LoadTarget{{"w"}, TensorRef::of(*tensor)}};
    CudaStream const stream;
    CapturedGraph graph{stream};
    EXPECT_THROW_WITH(checkpoint.loadInto(targets, stream), Error, "cannot be captured");
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

TEST_F(Load, StopsWhenAskedAndKeepsNothing)
{
    auto const checkpoint = saveCounting(kLarge);
    auto const before = MemoryCounters::getInstance().getGpu();
    std::stop_source source;
    LoadOptions const options{{[&](auto /*done*/, auto /*total*/) { source.request_stop(); }, source.get_token()}};
    EXPECT_THROW_WITH(checkpoint.load(mManager, MemoryType::kGPU, options), Cancelled, "of 25165824 bytes");
    EXPECT_EQ(MemoryCounters::getInstance().getGpu(), before);
}

TEST_F(Load, AFileThatShrinksGivesAnErrorThatNamesIt)
{
    auto const checkpoint = saveCounting(kLarge);
    std::filesystem::resize_file(mPath, 10 * kMiB + 5);
    for (auto const memory : kMemories)
    {
        for (bool const directIo : {false, true})
        {
            EXPECT_THROW_WITH(checkpoint.load(mManager, memory, {{}, directIo}), Error, mPath, "now ends before");
        }
    }
}

TEST_F(Load, ADriverErrorAnywhereComesBackAndTheNextLoadWorks)
{
    SKIP_UNLESS_STAND_IN("injects faults");
    auto const checkpoint = saveCounting(ITensor::makeShape({100}));
    auto const faults = failEachCallInTurn(
        [&](InjectedFault& fault)
        {
            auto const tensors = checkpoint.load(mManager, MemoryType::kGPU);
            fault.disarm();
            EXPECT_EQ(read(*tensors.at("w")), countFrom(0, 100));
        });
    EXPECT_GT(faults, 5U);
}

TEST_F(Load, APreparedPoolMakesNoFurtherPage)
{
    DevicePool pool{{}};
    std::vector<std::size_t> const sizes(8, 6 * kMiB);
    pool.prepare(sizes, mManager.getStream());
    auto const prepared = pool.getStats();
    EXPECT_EQ(prepared.liveBytes, 0U);
    std::vector<void*> blocks;
    std::ranges::transform(
        sizes, std::back_inserter(blocks), [&](auto bytes) { return pool.allocate(bytes, mManager.getStream()); });
    EXPECT_EQ(pool.getStats().reservedBytes, prepared.reservedBytes);
    std::ranges::for_each(blocks, [&](void* block) { pool.free(block, mManager.getStream()); });
}

} // namespace
} // namespace tensorhold::test
