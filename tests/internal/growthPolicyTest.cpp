#include "memory/pages/growthPolicy.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

constexpr std::size_t kPeak = 4 * kGiB;

void handOver(GrowthPolicy& policy, int count, std::uint64_t allocationsBetween)
{
    for (int index = 1; index <= count; ++index)
    {
        policy.noteHandover(index * allocationsBetween, kPage, 100);
        policy.validate();
    }
}

TEST(GrowthPolicy, RareHandoversEarnNoHeadroom)
{
    GrowthPolicy policy;
    handOver(policy, 500, 100);
    EXPECT_FALSE(policy.isContended());
    EXPECT_EQ(policy.getTargetBytes(kPeak), kPeak + kPeak / 40);
}

TEST(GrowthPolicy, ContentionEarnsBoundedHeadroomUntilARestart)
{
    GrowthPolicy policy;
    handOver(policy, 500, 1);
    EXPECT_TRUE(policy.isContended());
    EXPECT_EQ(policy.getTargetBytes(kPeak), kPeak + 2 * kGiB);
    policy.restart();
    policy.validate();
    EXPECT_EQ(policy.getTargetBytes(kPeak), kPeak + kPeak / 40);
}

TEST(GrowthPolicy, PagesGrowWithTheRequestAndHeadroomStaysWithinTheAllowance)
{
    GrowthPolicy const policy;
    Zone const zone{ArenaId::kDEFAULT, kLARGE};
    GrowthPolicy::Situation const now{kPeak, 1, kPeak, 3 * kPage, kPage};
    EXPECT_LT(policy.budgetFor(zone, kPage, now).largePage, policy.budgetFor(zone, kGiB, now).largePage);
    EXPECT_EQ(policy.budgetFor(zone, kGiB, now).headroom, 3 * kPage);
}

} // namespace
} // namespace tensorhold::detail::pool
