#include "memory/residency/pageChooser.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

std::vector<std::size_t> pageCountsOf(PageChooser& chooser)
{
    std::vector<std::size_t> counts;
    std::ranges::for_each(chooser.getPlacements(), [&](auto const& each) { counts.push_back(each.to.size() / kPage); });
    return counts;
}

TEST(PageChooser, FillsAFixedPageFromIdleOnesWithoutCrossingItsEnd)
{
    Page small{.size = kPage};
    Page oversized{.size = 8 * kPage};
    PageChooser chooser{kPage, 4 * kPage, kPage};
    EXPECT_TRUE(chooser.offer({{}, &oversized}, 8 * kPage));
    EXPECT_TRUE(chooser.offer({{}, &small}, 8 * kPage));
    chooser.fill({kPage, 9 * kPage});
    EXPECT_EQ(pageCountsOf(chooser), (std::vector<std::size_t>{1, 2, 1, 4}));
    EXPECT_EQ(chooser.getPlacements().front().page, &small);
    EXPECT_EQ(chooser.getOversized().size(), 1U);
    EXPECT_EQ(chooser.getNewBytes(), 7 * kPage);
}

TEST(PageChooser, GrowsPagesToAQuarterOfWhatLiesBeforeThem)
{
    PageChooser chooser{kPage, std::nullopt, kPage};
    chooser.fill({7 * kPage, 22 * kPage});
    EXPECT_EQ(pageCountsOf(chooser), (std::vector<std::size_t>{1, 1, 2, 2, 2, 2, 4, 1}));
}

} // namespace
} // namespace tensorhold::detail::pool
