// Layouts that have a path of their own: tiles, wide rows, overlap and packed types.

#include "copy/region.h"
#include "support/expect.h"
#include "support/standIn.h"
#include "tensorhold/tensor/growableTensor.h"

namespace tensorhold::test
{
namespace
{

using CopyLayout = WithCopyStream;

std::vector<Route> const kGpuAndPinned{{Place::kPINNED, Place::kGPU}, {Place::kGPU, Place::kPINNED}};

TEST_F(CopyLayout, TransposesSizesAroundTheTiles)
{
    constexpr std::array<std::array<std::int64_t, 2>, 15> kSizes{{{15, 17}, {16, 16}, {17, 63}, {64, 64}, {65, 15},
        {63, 129}, {128, 128}, {127, 65}, {144, 80}, {2, 257}, {256, 3}, {132, 68}, {49, 33}, {50, 64}, {126, 31}}};
    for (auto const place : {Place::kGPU, Place::kCPU})
    {
        Region from{place, 513 * kKiB};
        Region to{place, 513 * kKiB};
        for (auto const type : kTypeOfEachSize)
        {
            for (auto const [rows, columns] : kSizes)
            {
                auto const source = from.tensor(type, dims({columns, rows})).permute({1, 0});
                ASSERT_TRUE(copiesLikeALoop(from, source, to, to.tensor(type, source.shape), stream));
            }
        }
    }
}

TEST_F(CopyLayout, TransposesSmallElementsWhereverARowEndsInATile)
{
    Region from{Place::kGPU, 96 * kKiB};
    Region to{Place::kGPU, 96 * kKiB};
    for (auto const type : {DataType::kUINT8, DataType::kHALF})
    {
        for (std::int64_t const tiles : {128, 256})
        {
            for (auto columns = tiles - 4; columns <= tiles + 9; ++columns)
            {
                auto const source = from.tensor(type, dims({147, columns}), 2).permute({1, 0});
                ASSERT_TRUE(copiesLikeALoop(from, source, to, to.tensor(type, source.shape), stream));
            }
        }
    }
}

TEST_F(CopyLayout, ATransposeReadsNothingPastItsSource)
{
    constexpr std::int64_t kPage = 2 * kMiB;
    // No memory follows its one page, so a read there is fatal.
    GrowableTensor page{dims({kPage}), dims({2 * kPage}), DataType::kUINT8};
    fill(TensorRef::of(page), 7, stream);
    for (auto const type : {DataType::kUINT8, DataType::kHALF})
    {
        for (std::int64_t const columns : {20, 128, 132})
        {
            auto source = TensorRef::of(page.data(), type, dims({131, columns}));
            auto const bytes = source.getSize() * common::getDTypeSize(type);
            source.data = bufferCast<std::uint8_t>(page) + kPage - bytes;
            auto const result = BufferManager::gpuSync(bytes);
            copy(source.permute({1, 0}), TensorRef::of(result->data(), type, dims({columns, 131})), stream);
            stream.synchronize();
            EXPECT_EQ(readDevice(result->data(), bytes), std::vector<std::uint8_t>(bytes, 7));
        }
    }
}

TEST_F(CopyLayout, TransposesBatchesThatArePaddedFlippedOrMisaligned)
{
    for (auto const route : mainRoutes())
    {
        Region from{route.from, 64 * kKiB};
        Region to{route.to, 64 * kKiB};
        for (auto const type : {DataType::kUINT8, DataType::kHALF, DataType::kFLOAT})
        {
            for (std::size_t const offset : {0, 1, 4})
            {
                auto const whole = from.tensor(type, dims({2, 48, 80}), offset);
                auto const room = to.tensor(type, dims({2, 80, 48}), 2 * offset);
                auto const source = whole.narrow(1, 0, 32).narrow(2, 0, 64 + offset).permute({0, 2, 1});
                auto const destination = room.narrow(1, 0, 64 + offset).narrow(2, 16, 32);
                ASSERT_TRUE(copiesLikeALoop(from, source, to, destination, stream));
                ASSERT_TRUE(copiesLikeALoop(from, source.flip(0).flip(2), to, destination, stream));
            }
        }
    }
}

TEST_F(CopyLayout, AppliesEveryPermutationOfFourAxes)
{
    for (auto const place : {Place::kGPU, Place::kCPU})
    {
        Region from{place, 8 * kKiB};
        Region to{place, 8 * kKiB};
        std::array axes{0, 1, 2, 3};
        do
        {
            auto const source = from.tensor(DataType::kHALF, dims({2, 33, 3, 20})).permute(axes);
            ASSERT_TRUE(copiesLikeALoop(from, source, to, to.tensor(DataType::kHALF, source.shape), stream));
        } while (std::ranges::next_permutation(axes).found);
    }
}

TEST_F(CopyLayout, ConvertsLongRowsAndTransposesAtAnyMisalignment)
{
    for (auto const route : mainRoutes())
    {
        Region from{route.from, 20 * kKiB};
        Region to{route.to, 20 * kKiB};
        for (std::size_t const offset : {0, 1, 4, 8})
        {
            from.scramble(DataType::kFLOAT, offset);
            auto const source = from.tensor(DataType::kFLOAT, dims({65, 67}), offset);
            auto const destination = to.tensor(DataType::kBF16, source.shape, offset / 2);
            ASSERT_TRUE(copiesLikeALoop(from, source, to, destination, stream));
            ASSERT_TRUE(copiesLikeALoop(from, source.reshape(dims({67, 65})).permute({1, 0}), to, destination, stream));
        }
    }
}

TEST_F(CopyLayout, CopiesWideRowsWithAnyPitch)
{
    for (auto const route : routesAmong({Place::kCPU, Place::kPINNED, Place::kMANAGED, Place::kGPU}))
    {
        Region from{route.from, 64 * kKiB};
        Region to{route.to, 64 * kKiB};
        for (std::int64_t const width : {4095, 4096, 5001})
        {
            auto const source = from.tensor(DataType::kUINT8, dims({2, 4, 6001}), 3).narrow(2, 7, width);
            auto const dense = to.tensor(DataType::kUINT8, dims({4, width}));
            auto const padded = to.tensor(DataType::kUINT8, dims({2, 4, 6144})).narrow(2, 64, width);
            auto const matrix = source.select(0, 1);
            auto const sliding = from.tensor(DataType::kUINT8, dense.shape, dims({100, 1}), 0);
            for (auto const& rows : {matrix, matrix.flip(0), matrix.select(0, 2).expand(dense.shape), sliding})
            {
                ASSERT_TRUE(copiesLikeALoop(from, rows, to, dense, stream));
            }
            ASSERT_TRUE(copiesLikeALoop(from, matrix, to, dense.flip(0), stream));
            ASSERT_TRUE(copiesLikeALoop(from, source, to, padded, stream));
            ASSERT_TRUE(copiesLikeALoop(from, source.narrow(1, 1, 3), to, padded.narrow(1, 0, 3), stream));
        }
    }
}

TEST_F(CopyLayout, ContiguousBytesAndWideRowsCrossTheLinkWithoutAKernel)
{
    SKIP_UNLESS_STAND_IN("counts calls");
    for (auto const route : kGpuAndPinned)
    {
        for (auto const kind : {Transfer::Kind::kCONTIGUOUS, Transfer::Kind::kWIDE_ROWS})
        {
            Transfer transfer{route, kind, 64};
            auto const before = callCount("cuLaunchKernel");
            EXPECT_TRUE(transfer.works(stream));
            EXPECT_EQ(callCount("cuLaunchKernel"), before) << route << ", " << kind;
        }
    }
}

TEST_F(CopyLayout, TensorsThatShareMemoryAreShiftedFlippedAndTransposedInPlace)
{
    for (auto const place : allPlaces())
    {
        SCOPED_TRACE(place);
        Region region{place, 64 * kKiB};
        auto const works = [&](TensorRef const& source, TensorRef const& destination)
        { return copiesLikeALoop(region, source, region, destination, stream); };
        auto const bytes = region.bytes();
        auto const square = region.tensor(DataType::kFLOAT, dims({65, 65}));
        auto const wide = region.tensor(DataType::kUINT8, dims({8, 8192}));
        EXPECT_TRUE(works(bytes, bytes));
        EXPECT_TRUE(works(bytes.narrow(0, 0, 60000), bytes.narrow(0, 1, 60000)));
        EXPECT_TRUE(works(bytes.narrow(0, 4097, 60000), bytes.narrow(0, 0, 60000)));
        EXPECT_TRUE(works(square.permute({1, 0}), square));
        EXPECT_TRUE(works(square.flip(0), square));
        EXPECT_TRUE(works(square.select(0, 9).expand(square.shape), square.permute({1, 0})));
        EXPECT_TRUE(works(wide.narrow(1, 0, 4096), wide.narrow(1, 4096, 4096)));
        EXPECT_TRUE(works(wide.narrow(0, 0, 7).narrow(1, 0, 5000), wide.narrow(0, 1, 7).narrow(1, 9, 5000)));
        region.scramble(DataType::kHALF);
        EXPECT_TRUE(works(region.tensor(DataType::kHALF, square.shape), square));
        EXPECT_TRUE(works(square, region.tensor(DataType::kBF16, square.shape)));
        EXPECT_TRUE(works(region.tensor(DataType::kBF16, square.shape), region.tensor(DataType::kHALF, square.shape)));
    }
}

TEST_F(CopyLayout, EmptyTensorsNeedNoData)
{
    Region region{Place::kGPU, 64};
    auto const none = TensorRef::of(nullptr, DataType::kFLOAT, dims({3, 0, 2}));
    auto const empty = region.tensor(DataType::kFLOAT, none.shape, dims({0, 0, 0}), 0);
    copy(none, empty, stream);
    copy(empty, none, stream);
    fill(none, 1, stream);
    fill(empty, 1, stream);
    finish(stream);
    EXPECT_TRUE(region.isAsExpected());
}

TEST_F(CopyLayout, PackedTypesMoveInWholeBytes)
{
    for (auto const route : mainRoutes())
    {
        Region from{route.from, 256};
        Region to{route.to, 256};
        for (auto const type : {DataType::kINT4, DataType::kFP4})
        {
            from.scramble();
            copy(from.tensor(type, dims({2, 3}), 1), to.tensor(type, dims({2, 3}), 200), stream);
            to.expectCopy(from, from.bytes().narrow(0, 1, 3), to.bytes().narrow(0, 200, 3));

            copy(from.tensor(type, dims({5, 20})).narrow(1, 4, 6).flip(0), to.tensor(type, dims({5, 6}), 3), stream);
            to.expectCopy(from, from.tensor(DataType::kUINT8, dims({5, 10})).narrow(1, 2, 3).flip(0),
                to.tensor(DataType::kUINT8, dims({5, 3}), 3));
            finish(stream);
            EXPECT_TRUE(to.isAsExpected()) << route;
        }
    }
}

TEST_F(CopyLayout, PackedTypesAreRefusedWherePartOfAByteWouldMove)
{
    for (auto const route : mainRoutes())
    {
        SCOPED_TRACE(route);
        Region const from{route.from, 256};
        Region const to{route.to, 256};
        auto const refuses = [&](Shape const& shape, Shape const& fromStrides, Shape const& toStrides)
        {
            auto const source = from.tensor(DataType::kINT4, shape, fromStrides, 64);
            auto const destination = to.tensor(DataType::kINT4, shape, toStrides, 64);
            return throwsWith<Error>([&] { copy(source, destination, stream); }, {"int4"});
        };
        EXPECT_TRUE(refuses(dims({4, 4}), dims({1, 4}), dims({4, 1})));
        EXPECT_TRUE(refuses(dims({4, 3}), dims({4, 1}), dims({4, 1})));
        EXPECT_TRUE(refuses(dims({4, 2}), dims({3, 1}), dims({2, 1})));
        EXPECT_TRUE(refuses(dims({4, 2}), dims({2, 1}), dims({3, 1})));
        EXPECT_TRUE(refuses(dims({4}), dims({2}), dims({1})));
        EXPECT_TRUE(refuses(dims({4}), dims({0}), dims({1})));
        EXPECT_TRUE(refuses(dims({4}), dims({-1}), dims({1})));
        EXPECT_TRUE(refuses(dims({4}), dims({-1}), dims({-1})));
        finish(stream);
        EXPECT_TRUE(to.isAsExpected());
    }
}

} // namespace
} // namespace tensorhold::test
