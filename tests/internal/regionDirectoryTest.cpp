#include "memory/pages/regionDirectory.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(RegionDirectory, EntersARegionOnlyInTheSlotsThatItFills)
{
    Range const addresses{kGiB + kMiB, kGiB + 3 * kPage + kMiB};
    Region region{addresses, nullptr, {addresses, kLARGE}};
    RegionDirectory directory;
    directory.set(addresses, &region);
    EXPECT_EQ(directory.find(addresses.begin), nullptr);
    EXPECT_EQ(directory.find(kGiB + kPage), &region);
    EXPECT_EQ(directory.find(addresses.end - 1), nullptr);
    directory.validate(addresses, &region);
    EXPECT_THROW_WITH(directory.validate(addresses, nullptr), Error, "names the region");
}

} // namespace
} // namespace tensorhold::detail::pool
