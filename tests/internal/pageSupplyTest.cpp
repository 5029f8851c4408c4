#include "memory/pages/pageSupply.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(PageSupply, CountsAReturnedPageAgainstTheLimitUntilItIsReleased)
{
    PageSupply supply{PageSource::forHost(), kPage};
    auto const page = supply.create(kPage);
    supply.validate(kPage);
    EXPECT_THROW_WITH(supply.validate(0), Error, "the reserved bytes");
    supply.takeBack(page, kPage);
    EXPECT_THROW_WITH(supply.create(kPage), OutOfMemory, "limit");
    supply.releaseReturned();
    supply.undoCreate(supply.create(kPage), kPage);
    PoolStats stats;
    supply.report(stats);
    EXPECT_EQ(std::tuple(stats.reservedBytes, stats.pagesCreated, stats.pagesReleased), std::tuple(0U, 1U, 1U));
}

TEST(PageSupply, TriesAgainToReleaseAPageThatTheDriverRefused)
{
    SKIP_UNLESS_STAND_IN("it injects a fault");
    PageSupply supply{PageSource::forDevice(0), kPage};
    supply.takeBack(supply.create(kPage), kPage);
    test::InjectedFault const fault{1, "cuMemRelease"};
    EXPECT_THROW(supply.releaseReturned(), Error);
    EXPECT_EQ(supply.getReservedBytes(), kPage);
    supply.releaseReturned();
    EXPECT_EQ(supply.getReservedBytes(), 0U);
}

} // namespace
} // namespace tensorhold::detail::pool
