// Seeded random copies and fills, compared with a naive loop.

#include "copy/region.h"
#include "tensorhold/device/device.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace tensorhold::test
{
namespace
{

constexpr std::int64_t kRegionBytes = 48 * kKiB;

class RandomCopy : public WithCopyStream
{
protected:
    static int rounds(int onTheStandIn)
    {
        return onStandIn() ? onTheStandIn : 4 * onTheStandIn;
    }

    std::int64_t between(std::int64_t least, std::int64_t most)
    {
        return least + static_cast<std::int64_t>(mRandom() % static_cast<std::uint64_t>(most - least + 1));
    }

    bool oneIn(int count)
    {
        return between(1, count) == 1;
    }

    template <typename Choices>
    auto anyOf(Choices const& choices)
    {
        return choices.at(mRandom() % choices.size());
    }

    //! Of at most 512 elements. Powers of two are frequent, since they allow the widest accesses.
    Shape anyShape()
    {
        Shape shape{static_cast<std::int32_t>(oneIn(2) ? between(1, 3) : between(0, Shape::MAX_DIMS)), {}};
        std::int64_t room = 512;
        for (auto axis = shape.nbDims - 1; axis >= 0; --axis)
        {
            auto const most = std::min<std::int64_t>(room, shape.nbDims > 3 ? 3 : 512 >> (2 * shape.nbDims - 2));
            shape.d[axis] = oneIn(3) ? std::min(most, std::int64_t{1} << between(1, 6)) : between(1, most);
            room /= shape.d[axis];
        }
        if (shape.nbDims > 0 && oneIn(25))
        {
            shape.d[between(0, shape.nbDims - 1)] = 0;
        }
        return shape;
    }

    //! Nested in any order, with steps, padding and flips. A source may also repeat its elements.
    Shape anyStrides(Shape const& shape, bool isSource)
    {
        std::vector<int> order(shape.nbDims);
        std::iota(order.rbegin(), order.rend(), 0);
        if (oneIn(2))
        {
            std::ranges::shuffle(order, mRandom);
        }
        auto const isDense = oneIn(3);
        auto strides = shape;
        std::int64_t inner = 1;
        for (auto const axis : order)
        {
            auto& stride = strides.d[axis] = inner;
            if (!isDense)
            {
                stride = stride * (oneIn(5) ? between(2, 3) : 1) + (oneIn(5) ? between(1, 8) : 0);
            }
            inner = stride * std::max<std::int64_t>(shape.d[axis], 1);
            if (!isDense && (isSource || shape.d[axis] == 1) && oneIn(5))
            {
                stride = oneIn(2) ? 0 : between(1, 9);
            }
            stride *= !isDense && oneIn(4) ? -1 : 1;
        }
        return strides;
    }

    //! Starts within `slack` bytes of the region's start, or now and then ends at its last byte.
    TensorRef anyView(Region const& region, DataType type, Shape const& shape, bool isSource, std::int64_t slack = 256)
    {
        auto const size = static_cast<std::int64_t>(common::getDTypeSize(type));
        while (true)
        {
            auto const strides = anyStrides(shape, isSource);
            std::int64_t below = 0;
            std::int64_t above = size;
            for (int axis = 0; axis < shape.nbDims; ++axis)
            {
                auto const reach = std::max<std::int64_t>(shape.d[axis] - 1, 0) * strides.d[axis] * size;
                (reach < 0 ? below : above) += std::abs(reach);
            }
            if (below + above + slack <= kRegionBytes)
            {
                auto const alignment = anyOf(std::array<std::int64_t, 3>{1, size, 32});
                auto const start = between(0, slack) / alignment * alignment;
                return region.tensor(type, shape, strides, oneIn(10) ? kRegionBytes - above : start + below);
            }
        }
    }

    testing::AssertionResult anyCopyWorks(Region& from, Region& to, bool converts, std::int64_t slack = 256)
    {
        auto const isFloat = !oneIn(3);
        auto const anyNumber = [&] { return isFloat ? anyOf(kFloatTypes) : anyOf(kIntegerTypes); };
        auto const shape = anyShape();
        auto const source = anyView(from, converts ? anyNumber() : anyOf(kTypeOfEachSize), shape, true, slack);
        auto const destination = anyView(to, converts ? anyNumber() : source.type, shape, false, slack);
        if (converts)
        {
            from.scramble(source.type, static_cast<std::uint8_t*>(source.data) - from.data());
        }
        else
        {
            from.scramble();
        }
        return copiesLikeALoop(from, source, to, destination, stream);
    }

    void checkEveryRoute(int count, bool converts)
    {
        for (auto const route : routesAmong(allPlaces()))
        {
            Region from{route.from, kRegionBytes};
            Region to{route.to, kRegionBytes};
            for (int round = 0; round < count; ++round)
            {
                ASSERT_TRUE(anyCopyWorks(from, to, converts)) << route << ", round " << round;
            }
        }
    }

private:
    //! `--gtest_shuffle --gtest_repeat=N` tries other seeds.
    std::mt19937_64 mRandom{testing::GTEST_FLAG(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0U};
};

TEST_F(RandomCopy, MatchesALoopBetweenAnyTwoMemories)
{
    checkEveryRoute(rounds(40), false);
}

TEST_F(RandomCopy, ConvertsLikeALoopBetweenAnyTwoMemories)
{
    checkEveryRoute(rounds(15), true);
}

TEST_F(RandomCopy, MatchesALoopOnAStreamOfAnotherDevice)
{
    SKIP_UNLESS_DEVICES(2);
    common::setDevice(1);
    stream = CudaStream{};
    common::setDevice(0);
    checkEveryRoute(8, false);
    checkEveryRoute(3, true);
    EXPECT_EQ(common::getDevice(), 0);
}

TEST_F(RandomCopy, OverlappingTensorsBehaveAsIfCopiedThroughATemporary)
{
    for (auto const place : allPlaces())
    {
        Region region{place, kRegionBytes};
        for (int round = 0; round < rounds(80); ++round)
        {
            ASSERT_TRUE(anyCopyWorks(region, region, round % 4 == 0, 64)) << place << ", round " << round;
        }
    }
}

TEST_F(RandomCopy, FillMatchesALoopInAnyMemory)
{
    for (auto const place : allPlaces())
    {
        Region region{place, kRegionBytes};
        for (int round = 0; round < rounds(60); ++round)
        {
            auto const isZero = oneIn(4);
            auto const type = isZero ? anyOf(kTypeOfEachSize) : anyOf(kIntegerTypes);
            auto const value = isZero ? 0 : between(1, std::int64_t{1} << (common::getDTypeSizeInBits(type) - 2));
            auto const destination = anyView(region, type, anyShape(), false);
            region.scramble();
            region.expectFill(destination, value);
            fill(destination, value, stream);
            finish(stream);
            ASSERT_TRUE(region.isAsExpected()) << "filling " << describe(destination) << " with " << value;
        }
    }
}

} // namespace
} // namespace tensorhold::test
