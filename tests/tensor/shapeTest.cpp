#include "fixtures.h"

#include <array>

namespace tensorhold::test
{
namespace
{

constexpr Shape kInvalid{-1, {}};
constexpr Shape kRankNine{9, {1, 1, 1, 1, 1, 1, 1, 1}};

Shape shapeOf(std::initializer_list<std::int64_t> extents)
{
    return ITensor::makeShape(extents);
}

TEST(Shape, IsMadeFromUpToEightExtents)
{
    auto const shape = shapeOf({2, 3, 4});
    EXPECT_EQ(shape.nbDims, 3);
    EXPECT_EQ(std::vector(shape.d, shape.d + 8), (std::vector<std::int64_t>{2, 3, 4, 0, 0, 0, 0, 0}));
    EXPECT_EQ(ITensor::toString(shape), "(2, 3, 4)");
    EXPECT_EQ(ITensor::toString(shapeOf({})), "()");
    EXPECT_EQ(ITensor::toString(kInvalid), "invalid");
    EXPECT_EQ(shapeOf({1, 2, 3, 4, 5, 6, 7, 8}).d[7], 8);
    EXPECT_THROW_WITH(shapeOf({1, 2, 3, 4, 5, 6, 7, 8, 9}), Error, "9 extents", "8");
}

TEST(Shape, HasTheProductOfItsExtentsAsItsVolume)
{
    EXPECT_EQ(ITensor::volume(shapeOf({2, 3, 4})), 24);
    EXPECT_EQ(ITensor::volume(shapeOf({})), 0);
    EXPECT_EQ(ITensor::volume(kInvalid), -1);
    EXPECT_EQ(ITensor::volume(shapeOf({-2, 3})), -6);
    EXPECT_EQ(ITensor::volume(shapeOf({INT64_MAX})), INT64_MAX);
    EXPECT_EQ(ITensor::volume(shapeOf({kHuge, kHuge, 0})), 0);
    EXPECT_EQ(ITensor::volumeNonNegative(shapeOf({2, 3, 4})), 24);
}

TEST(Shape, RefusesAVolumeThatOverflowsOrIsNegative)
{
    EXPECT_THROW_WITH(ITensor::volume(shapeOf({kHuge, kHuge})), Error, "(1099511627776, 1099511627776)", "overflows");
    EXPECT_THROW_WITH(ITensor::volume(shapeOf({kHuge, kHuge, 1})), Error, "9223372036854775807");
    EXPECT_THROW_WITH(ITensor::volume(shapeOf({INT64_MIN, -1})), Error, "overflows");
    EXPECT_THROW_WITH(ITensor::volume(kRankNine), Error, "rank 9", "8");
    EXPECT_THROW_WITH(ITensor::volumeNonNegative(kInvalid), Error, "rank -1");
    EXPECT_THROW_WITH(ITensor::volumeNonNegative(shapeOf({-2, -3})), Error, "(-2, -3)", "negative");
    EXPECT_THROW_WITH(ITensor::volumeNonNegative(shapeOf({0, -3})), Error, "axis 1", "negative");
}

TEST(Shape, HasRowMajorStrides)
{
    EXPECT_EQ(ITensor::toString(ITensor::strides(shapeOf({2, 3, 4}))), "(12, 4, 1)");
    EXPECT_EQ(ITensor::toString(ITensor::strides(shapeOf({7}))), "(1)");
    EXPECT_EQ(ITensor::toString(ITensor::strides(shapeOf({}))), "()");
    EXPECT_THROW_WITH(ITensor::strides(shapeOf({0, kHuge, kHuge})), Error, "axis 0", "overflows");
    EXPECT_THROW_WITH(ITensor::strides(kInvalid), Error, "rank -1");
}

TEST(Shape, SqueezesOnlyAnAxisOfExtentOne)
{
    auto const shape = shapeOf({16, 1, 4});
    EXPECT_EQ(ITensor::toString(ITensor::squeeze(shape, 1)), "(16, 4)");
    EXPECT_EQ(ITensor::squeeze(shape, 1).d[2], 0);
    EXPECT_EQ(ITensor::toString(ITensor::squeeze(shapeOf({2, 3, 4, 5, 6, 7, 8, 1}), 7)), "(2, 3, 4, 5, 6, 7, 8)");
    EXPECT_THROW_WITH(ITensor::squeeze(shape, 0), Error, "(16, 1, 4)", "extent 16");
    EXPECT_THROW_WITH(ITensor::squeeze(shape, 3), Error, "dim 3");
    EXPECT_THROW_WITH(ITensor::squeeze(shape, -2), Error, "dim -2");
    EXPECT_THROW_WITH(ITensor::squeeze(shapeOf({}), 0), Error, "()");
    EXPECT_THROW_WITH(ITensor::squeeze(kRankNine, 8), Error, "rank 9");
}

TEST(Shape, UnsqueezesAtAnyPositionUpToRankEight)
{
    auto const shape = shapeOf({2, 3});
    EXPECT_EQ(ITensor::toString(ITensor::unsqueeze(shape, 0)), "(1, 2, 3)");
    EXPECT_EQ(ITensor::toString(ITensor::unsqueeze(shape, 1)), "(2, 1, 3)");
    EXPECT_EQ(ITensor::toString(ITensor::unsqueeze(shape, 2)), "(2, 3, 1)");
    EXPECT_EQ(ITensor::toString(ITensor::unsqueeze(shapeOf({}), 0)), "(1)");
    EXPECT_THROW_WITH(ITensor::unsqueeze(shape, 3), Error, "Invalid dim 3", "0 to 2");
    EXPECT_THROW_WITH(ITensor::unsqueeze(shape, -1), Error, "Invalid dim -1");
    EXPECT_THROW_WITH(ITensor::unsqueeze(shapeOf({1, 1, 1, 1, 1, 1, 1, 1}), 0), Error, "8 axes");
    EXPECT_THROW_WITH(ITensor::unsqueeze(kInvalid, 0), Error, "rank -1");
}

TEST(Shape, ComparesOnlyTheExtentsWithinItsRank)
{
    EXPECT_TRUE(ITensor::shapeEquals(Shape{2, {2, 3, 9}}, shapeOf({2, 3})));
    EXPECT_FALSE(ITensor::shapeEquals(shapeOf({2, 3}), shapeOf({2, 4})));
    EXPECT_FALSE(ITensor::shapeEquals(shapeOf({2, 3}), shapeOf({2, 3, 0})));
    EXPECT_TRUE(ITensor::shapeEquals(kInvalid, kInvalid));
    EXPECT_FALSE(ITensor::shapeEquals(kInvalid, shapeOf({})));
    EXPECT_TRUE(ITensor::shapeEquals(kRankNine, kRankNine));

    std::array<std::uint16_t, 2> const extents{2, 3};
    EXPECT_TRUE(ITensor::shapeEquals(shapeOf({2, 3}), extents.data(), 2));
    EXPECT_FALSE(ITensor::shapeEquals(shapeOf({2, 3 + 65536}), extents.data(), 2));
    EXPECT_THROW_WITH(ITensor::shapeEquals<int>(shapeOf({2, 3}), nullptr, 2), Error, "null");
}

TEST(Tensor, ReadsABracedListAsExtents)
{
    auto const tensor = makeIota({2, 3});
    EXPECT_TRUE(tensor->shapeEquals({2, 3}));
    EXPECT_FALSE(tensor->shapeEquals({2, 2, 3}));
    EXPECT_FALSE(tensor->shapeEquals({}));
    EXPECT_TRUE(tensor->shapeEquals(Shape{2, {2, 3}}));
    EXPECT_TRUE(tensor->shapeEquals(tensor->getShape().d, 2));
}

TEST(Tensor, SqueezesAndUnsqueezesInPlace)
{
    auto const tensor = makeIota({2, 3});
    tensor->unsqueeze(1);
    EXPECT_EQ(describe(tensor), "(2, 1, 3) from 0");
    tensor->squeeze(1);
    EXPECT_EQ(describe(tensor), "(2, 3) from 0");

    auto const single = makeIota({1});
    single->squeeze(0);
    EXPECT_EQ(describe(single), "()");
}

TEST(Tensor, CountsAxesFromEitherEnd)
{
    auto const tensor = makeIota({2, 3, 4});
    EXPECT_EQ(tensor->getDimension<0>(), 2);
    EXPECT_EQ(tensor->getDimension<2>(), 4);
    EXPECT_EQ(tensor->getDimension<-1>(), 4);
    EXPECT_EQ(tensor->getDimension<-3>(), 2);
    EXPECT_THROW_WITH(tensor->getDimension<3>(), Error, "(2, 3, 4)", "axis 3");
    EXPECT_THROW_WITH(tensor->getDimension<-4>(), Error, "axis -4");
}

TEST(Tensor, KeepsItsShapeOnlyIfAResizeKeepsItsSize)
{
    auto const owner = makeIota({2, 3});
    for (ITensor::SharedPtr const& tensor : {ITensor::SharedPtr{ITensor::view(owner)}, owner})
    {
        tensor->resize(6);
        EXPECT_EQ(describe(tensor), "(2, 3) from 0");
        tensor->resize(4);
        EXPECT_EQ(describe(tensor), "(4) from 0");
        EXPECT_THROW_WITH(tensor->resize(SIZE_MAX), Error, "18446744073709551615", "9223372036854775807");
        EXPECT_THROW_WITH(tensor->reshape(shapeOf({-1, 2})), Error, "reshape", "(-1, 2)");
        EXPECT_THROW_WITH(tensor->reshape(shapeOf({kHuge, kHuge})), Error, "reshape", "overflows");
        EXPECT_EQ(describe(tensor), "(4) from 0");
        tensor->release();
        EXPECT_EQ(describe(tensor), "()");
    }
}

} // namespace
} // namespace tensorhold::test
