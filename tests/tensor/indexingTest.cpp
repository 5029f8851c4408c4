#include "fixtures.h"

#include <stdexcept>

namespace tensorhold::test
{
namespace
{

TEST(IndexedSlice, PicksPositionsAndThenTakesARun)
{
    auto const tensor = makeIota({5, 5, 5, 5, 5});
    EXPECT_EQ(describe(ITensor::slice(tensor, {4, 3, 3}, 2)), "(2, 5, 5) from 2950");
    EXPECT_EQ(describe(ITensor::slice(tensor, {4, 5}, 0)), "(0, 5, 5, 5)");
    EXPECT_EQ(describe(ITensor::slice(tensor, {0, 0, 0, 1, 2}, 3)), "(3) from 7");
    EXPECT_EQ(describe(ITensor::slice(tensor, Shape{2, {1, 1}}, 1)), "(1, 5, 5, 5) from 750");
    EXPECT_EQ(describe(ITensor::slice(tensor, {1, 2})), "(3, 5, 5, 5) from 875");
    EXPECT_EQ(describe(ITensor::slice(tensor, {5})), "(0, 5, 5, 5, 5)");
}

TEST(IndexedSlice, ThrowsErrorForAnythingOutOfRange)
{
    auto const tensor = makeIota({4, 3});
    EXPECT_THROW_WITH(ITensor::slice(tensor, {0, 0, 0}, 1), Error, "3 indices", "(4, 3)");
    EXPECT_THROW_WITH(ITensor::slice(tensor, Shape{-1, {}}), Error, "-1 indices");
    EXPECT_THROW_WITH(ITensor::slice(tensor, {4, 0}, 0), Error, "(4, 0)", "axis 0", "(4, 3)");
    EXPECT_THROW_WITH(ITensor::slice(tensor, {-1, 0}, 1), Error, "(-1, 0)", "axis 0");
    EXPECT_THROW_WITH(ITensor::slice(tensor, {1, -1}, 1), Error, "(1, -1)", "axis 1");
    EXPECT_THROW_WITH(ITensor::slice(tensor, {1, 4}), Error, "(1, 4)", "axis 1");
    EXPECT_THROW_WITH(ITensor::slice(tensor, {1, INT64_MIN}), Error, "axis 1");
    EXPECT_THROW_WITH(ITensor::slice(tensor, {1, 1}, 3), Error, "run of 3", "(1, 1)", "0 to 2");
    EXPECT_THROW_WITH(ITensor::slice(tensor, {1, 1}, -1), Error, "run of -1");
    EXPECT_THROW_WITH(ITensor::slice(tensor, {1, 1}, INT64_MAX), Error, "run of 9223372036854775807");
}

TEST(IndexedSlice, IsChosenByBracesWhateverTheTypeOfTheSize)
{
    auto const tensor = makeIota({4, 3});
    ITensor::SharedConstPtr const reader = tensor;
    EXPECT_THROW_WITH(ITensor::slice(tensor, {3}, 2), Error, "run of 2");
    EXPECT_THROW_WITH(ITensor::slice(tensor, {3}, std::size_t{2}), Error, "run of 2");
    EXPECT_THROW_WITH(ITensor::slice(reader, {3}, std::size_t{2}), Error, "run of 2");
    EXPECT_THROW_WITH(ITensor::slice(reader, {5}), Error, "axis 0");
}

TEST(IndexedSlice, AddsAnAxisForAnEmptyIndex)
{
    auto const tensor = makeIota({4, 3});
    EXPECT_EQ(describe(ITensor::slice(tensor, {}, 1)), "(1, 4, 3) from 0");
    EXPECT_EQ(describe(ITensor::slice(tensor, {}, 0)), "(0, 4, 3)");
    EXPECT_EQ(describe(ITensor::slice(tensor, {})), "(0, 4, 3)");
    EXPECT_EQ(describe(ITensor::slice(makeIota({}), {}, 0)), "(0)");
    EXPECT_THROW_WITH(ITensor::slice(tensor, {}, 2), Error, "run of 2", "0 to 1");
    EXPECT_THROW_WITH(ITensor::slice(makeIota({}), {}, 1), Error, "run of 1", "0 to 0");
    EXPECT_THROW_WITH(ITensor::slice(makeIota({1, 1, 1, 1, 1, 1, 1, 1}), {}, 1), Error, "already has 8");
}

TEST(At, GivesTheBlockAtAPosition)
{
    auto const tensor = makeIota({4, 3, 2});
    EXPECT_EQ(describe(ITensor::at(tensor, {})), "(4, 3, 2) from 0");
    EXPECT_EQ(describe(ITensor::at(tensor, {3})), "(3, 2) from 18");
    EXPECT_EQ(describe(ITensor::at(tensor, {3, 2})), "(2) from 22");
    EXPECT_EQ(describe(ITensor::at(tensor, {3, 2, 1})), "(1) from 23");
    EXPECT_EQ(describe(ITensor::at(makeIota({2, 0}), {1})), "(0)");
    EXPECT_EQ(ITensor::at(makeIota({1, 1, 1, 1, 1, 1, 1, 2}), {})->getShape().nbDims, 8);
    EXPECT_THROW_WITH(ITensor::at(tensor, {4}), Error, "ITensor::at", "(4)", "axis 0", "(4, 3, 2)");
    EXPECT_THROW_WITH(ITensor::at(tensor, {0, -1}), Error, "axis 1");
    EXPECT_THROW_WITH(ITensor::at(tensor, {0, 0, 0, 0}), Error, "4 indices");
    EXPECT_THROW_WITH(ITensor::at(makeIota({}), {}), Error, "()");
}

TEST(FlattenN, GivesAColumnOfAllOrTheFirstElements)
{
    auto const tensor = makeIota({4, 3});
    EXPECT_EQ(describe(ITensor::flattenN(tensor)), "(12, 1) from 0");
    EXPECT_EQ(describe(ITensor::flattenN(tensor, 0)), "(12, 1) from 0");
    EXPECT_EQ(describe(ITensor::flattenN(ITensor::slice(tensor, 2), 5)), "(5, 1) from 6");
    EXPECT_EQ(describe(ITensor::flattenN(makeIota({}))), "(0, 1)");
    EXPECT_THROW_WITH(ITensor::flattenN(ITensor::slice(tensor, 0, 2), 7), std::out_of_range, "7 elements", "(2, 3)");
}

} // namespace
} // namespace tensorhold::test
