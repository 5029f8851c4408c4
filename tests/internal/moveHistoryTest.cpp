#include "memory/pages/moveHistory.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

//! Adds `count` moves of 100 bytes at one peak, each in a situation of its own, and returns what the last one earned.
std::size_t addMoves(MoveHistory& history, std::uint64_t count, std::uint64_t allocationsApart)
{
    std::size_t earned = 0;
    for (std::uint64_t index = 1; index <= count; ++index)
    {
        earned = history.add({index * allocationsApart, kGiB, index, 100});
    }
    return earned;
}

TEST(MoveHistory, GivesAGrowingWorkloadNothing)
{
    MoveHistory history;
    for (std::uint64_t index = 1; index < 40; ++index)
    {
        EXPECT_EQ(history.add({index, index * kGiB, index, 100}), 0U);
    }
    EXPECT_FALSE(history.keepsAliases() || history.isRecurring());
}

TEST(MoveHistory, GivesFrequentMovesAShareAndRareOnesOnlyAliases)
{
    MoveHistory frequent;
    EXPECT_EQ(addMoves(frequent, 40, 100), 20U);
    MoveHistory rare;
    EXPECT_EQ(addMoves(rare, 40, 100'000), 0U);
    EXPECT_TRUE(rare.keepsAliases());
}

TEST(MoveHistory, GivesMoreToAMoveThatReturnsSooner)
{
    auto const earnedAt = [](std::uint64_t period)
    {
        MoveHistory history;
        std::size_t earned = 0;
        for (std::uint64_t pass = 1; pass < 8; ++pass)
        {
            earned = history.add({pass * period, kGiB, 1, 100});
        }
        return earned;
    };
    EXPECT_EQ(std::tuple(earnedAt(100'000), earnedAt(1024), earnedAt(100)), std::tuple(20U, 100U, 400U));
}

} // namespace
} // namespace tensorhold::detail::pool
