#include "memory/pages/blockTable.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

constexpr Range kStretch{kGiB, kGiB + 16 * kPage};

TEST(BlockTable, FindsABlockOfEitherClassFromItsStartAndFromWithin)
{
    for (auto const bytes : {std::size_t{1000}, 3 * kPage + 1})
    {
        BlockTable table{kStretch, classOf(bytes)};
        Block const block{kStretch.begin + 3 * kBlockAlignment, bytes, true, 5};
        table.set(block);
        EXPECT_EQ(table.at(block.begin).bytes, bytes);
        EXPECT_EQ(table.at(block.begin).tag, 5);
        EXPECT_EQ(table.at(block.begin + kBlockAlignment).bytes, 0U);
        EXPECT_EQ(table.containing(block.range().end - 1).begin, block.begin);
        EXPECT_EQ(table.containing(block.range().end).bytes, 0U);
        table.validate({&kStretch, 1});
        table.erase(block.begin);
        EXPECT_TRUE(table.list(kStretch).empty());
    }
}

TEST(BlockTable, ValidateNamesEachWayInWhichABlockCanBeMisplaced)
{
    auto const validateWith = [](std::initializer_list<Block> blocks)
    {
        BlockTable table{kStretch, kLARGE};
        std::ranges::for_each(blocks, [&table](Block block) { table.set(block); });
        table.validate({&kStretch, 1});
    };
    EXPECT_THROW_WITH(validateWith({{kStretch.begin, 2 * kPage}, {kStretch.begin + kPage, kPage}}), Error, "overlap");
    EXPECT_THROW_WITH(validateWith({{kStretch.end - kPage, 2 * kPage}}), Error, "ends within");
    EXPECT_THROW_WITH(validateWith({{kStretch.begin, 1}}), Error, "its size's table");
}

} // namespace
} // namespace tensorhold::detail::pool
