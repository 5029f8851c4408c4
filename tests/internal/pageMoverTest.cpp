#include "memory/pool/pageMover.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

class PageMoverTest : public HostParts
{
protected:
    //! Moves the lane's free page at `from` to `to`, and adds `newPages` after it. All of them stay free.
    void move(Range from, Address to, std::size_t newPages = 0)
    {
        auto& page = *parts.pages.mappingsIn(from).begin()->second.page;
        page.spareIndex = 0;
        std::vector<Placement> placements{{{to, to + kPage}, &page}};
        for (std::size_t index = 1; index <= newPages; ++index)
        {
            placements.push_back({{to + index * kPage, to + (index + 1) * kPage}});
        }
        auto& lane = laneOf();
        mover.placePages(lane, lane.lock(), zoneOf(), placements, {{from, &page, &lane.stock(kLARGE)}}, {});
    }

    PageMover mover{parts};
};

TEST_F(PageMoverTest, AFreePageGoesWhereThePlanSaysAndComesHome)
{
    auto const home = addPages(1);
    laneOf().give(home);
    Range const away{home.begin + 4 * kPage, home.end + 4 * kPage};
    move(home, away.begin);
    EXPECT_EQ(laneOf().validate(kLARGE), Ranges{away});
    EXPECT_TRUE(mover.bringPagesHome(laneOf(), kAllAddresses));
    EXPECT_EQ(laneOf().validate(kLARGE), Ranges{home});
    validateParts(parts);
}

TEST_F(PageMoverTest, AfterAFailureThePageIsFreeWhereItWas)
{
    auto const home = addPages(1);
    laneOf().give(home);
    EXPECT_THROW(move(home, home.begin + 4 * kPage, 8), OutOfMemory);
    EXPECT_EQ(laneOf().validate(kLARGE), Ranges{home});
    EXPECT_EQ(parts.supply.getReservedBytes(), kPage);
    validateParts(parts);
}

} // namespace
} // namespace tensorhold::detail::pool
