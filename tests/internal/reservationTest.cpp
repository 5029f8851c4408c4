#include "memory/residency/reservation.h"

#include "internal/fixtures.h"

#include <bitset>

namespace tensorhold::detail::pool
{
namespace
{

struct Reserved
{
    explicit Reserved(PageKind pages)
        : owner{{.pages = pages, .limit = 8 * kPage}}
    {
    }

    [[nodiscard]] Ranges pagesAt(std::size_t first, std::size_t count) const
    {
        auto const begin = reservation->getAddresses().begin + first * kPage;
        return {{begin, begin + count * kPage}};
    }

    DevicePool owner;
    std::shared_ptr<Reservation> reservation = Reservation::reserve(Pool::of(owner), 16 * kPage, kPage, "test");
};

TEST(Reservation, AgreesWithANaiveModelAndChangesNothingAtTheLimit)
{
    Reserved const reserved{PageKind::kHOST};
    auto& reservation = *reserved.reservation;
    std::mt19937 random{4};
    std::bitset<16> model;
    for (int step = 0; step < 300; ++step)
    {
        auto const first = random() % 13;
        auto const count = 1 + random() % 4;
        std::bitset<16> const chosen{((1U << count) - 1) << first};
        if (random() % 3 == 0)
        {
            reservation.decommit(reserved.pagesAt(first, count), Reservation::Cause::kASKED);
            model &= ~chosen;
        }
        else if ((model | chosen).count() > 8)
        {
            EXPECT_THROW(reservation.commit(reserved.pagesAt(first, count), "commit"), OutOfMemory);
        }
        else
        {
            reservation.commit(reserved.pagesAt(first, count), "commit");
            model |= chosen;
        }
        for (std::size_t page = 0; page < model.size(); ++page)
        {
            ASSERT_EQ(reservation.isCommitted(reserved.pagesAt(page, 1).front()), model[page]);
        }
        reserved.owner.validate();
    }
    reservation.abandon();
    EXPECT_EQ(reserved.owner.getStats().reservedBytes, 0U);
}

TEST(Reservation, TellsOfTheWorkThatMayStillUseThePagesThatItTakesBack)
{
    Reserved reserved{PageKind::kGPU};
    auto& reservation = *reserved.reservation;
    reservation.commit(reserved.pagesAt(0, 3), "commit");
    // The hold parks the first page, so that the pool comes to it last.
    auto token = std::make_shared<HoldToken>();
    auto& pool = Pool::of(reserved.owner);
    auto const base = reservation.getAddresses().begin;
    pool.addUse(base, {.hold = token});
    reservation.decommit(reserved.pagesAt(0, 1), Reservation::Cause::kDROPPED);
    pool.lock("test").parts.held.dropUses(base);
    test::require(cuCtxSynchronize());
    BlockedStream const busy;
    reservation.decommit(reserved.pagesAt(1, 1), Reservation::Cause::kASKED);

    auto commit = reservation.commit(reserved.pagesAt(0, 2), "commit");
    token.reset();
    EXPECT_EQ(joinAdjacent(commit.takenBack), reserved.pagesAt(0, 2));
    EXPECT_FALSE(commit.earlierUses.isOver());
}

TEST(Reservation, ValidateFindsMoreLiveBytesThanPages)
{
    Reserved const reserved{PageKind::kHOST};
    reserved.reservation->commit(reserved.pagesAt(0, 1), "commit", kPage + 1);
    EXPECT_THROW_WITH(reserved.reservation->validate(), Error, "counts its committed pages");
}

} // namespace
} // namespace tensorhold::detail::pool
