#include "memory/pool/accounts.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(Accounts, CountWhatSleepsApartButUnderItsTag)
{
    TagScope const scope{"accounts"};
    Block const block{kPage, 1000, false, currentTagLabel().tag};
    Accounts accounts{0};
    accounts.open(block.tag);
    accounts.addBlock(block);
    accounts.resize(0, {}, {1, kPage}, false);
    EXPECT_EQ(accounts.getUsedBytes(), kPage + 1024);
    accounts.putToSleep(block.tag, {1000, 1024});
    PoolStats stats;
    accounts.report(stats);
    EXPECT_EQ(std::tuple(stats.liveBytes, stats.sleepingBytes, stats.peakLiveBytes), std::tuple(1U, 1000U, 1001U));
    EXPECT_EQ(accounts.find(block.tag)->getLimitedBytes(), 1000U);

    Accounts recount{0};
    EXPECT_THROW_WITH(accounts.validate(recount), Error, "count the live memory");
    accounts.removeBlock(block, true);
    recount.resize(0, {}, {1, kPage}, false);
    accounts.validate(recount);
}

} // namespace
} // namespace tensorhold::detail::pool
