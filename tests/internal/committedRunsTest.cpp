#include "memory/residency/committedRuns.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

class CommittedRunsTest : public HostParts
{
protected:
    static Range pages(std::size_t first, std::size_t end)
    {
        return {first * kPage, end * kPage};
    }

    CommittedRuns runs{zoneOf(), 0};
};

TEST_F(CommittedRunsTest, JoinsAndSplitsRunsAndTellsTheAccounts)
{
    runs.record(parts, Ranges{pages(1, 3), pages(3, 6)}, true, {});
    EXPECT_EQ(runs.list().size(), 1U);
    runs.record(parts, Ranges{pages(3, 4)}, false, {});
    EXPECT_TRUE(runs.contains(pages(1, 3)));
    EXPECT_FALSE(runs.contains(pages(2, 5)));
    EXPECT_EQ(runs.listMissing(Ranges{pages(2, 8)}), (Ranges{pages(3, 4), pages(6, 8)}));
    EXPECT_EQ(runs.listWithin(pages(2, 5)), (Ranges{pages(2, 3), pages(4, 5)}));
    EXPECT_EQ(parts.accounts.getTotals()[kLIVE_BYTES], 4 * kPage);
    runs.validate(pages(1, 6));
    EXPECT_THROW_WITH(runs.validate(pages(1, 5)), Error, "only its own addresses");
}

TEST_F(CommittedRunsTest, CountsWhatIsAskedForApartFromItsPages)
{
    runs.record(parts, Ranges{pages(1, 3)}, true, kPage + 1);
    EXPECT_EQ(runs.getTally(), (Tally{kPage + 1, 2 * kPage}));
    EXPECT_EQ(runs.list().front().bytes, kPage + 1);
    EXPECT_EQ(parts.accounts.getTotals()[kLIVE_BYTES], kPage + 1);
}

} // namespace
} // namespace tensorhold::detail::pool
