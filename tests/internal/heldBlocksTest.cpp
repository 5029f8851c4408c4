#include "memory/pool/heldBlocks.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

constexpr Range kHeld{kPage, 4 * kPage};

Ranges collectFrom(HeldBlocks& held)
{
    Ranges released;
    DeviceFences deviceFences;
    held.collect(deviceFences, [&](Range range, Timeline const* /*home*/) { released.push_back(range); });
    return released;
}

TEST(HeldBlocks, KeepsABlockUntilAnotherStreamIsDoneWithIt)
{
    BlockedStream busy;
    CudaStream const own;
    HeldBlocks held;
    held.addUse(kHeld.begin, useBy(own));
    EXPECT_TRUE(held.dismissIfOnlyUsedBy(kHeld.begin, timelineOf(own)));
    held.addUse(kHeld.begin, useBy(busy));
    EXPECT_FALSE(held.dismissIfOnlyUsedBy(kHeld.begin, timelineOf(own)));
    held.setAside(kHeld, timelineOf(own));
    own.synchronize();
    EXPECT_TRUE(collectFrom(held).empty());
    EXPECT_EQ(held.explain().streams, kHeld.size());
    finish(busy);
    EXPECT_EQ(collectFrom(held), Ranges{kHeld});
    EXPECT_EQ(held.getFreedBytes(), 0U);
}

TEST(HeldBlocks, KeepsBothSidesOfWhatIsTakenBack)
{
    auto hold = std::make_shared<HoldToken>();
    HeldBlocks held;
    held.setAsidePages(kHeld, setOf({{.hold = hold}}));
    EXPECT_TRUE(held.takeBack({2 * kPage, 3 * kPage}).hasHold());
    held.validate();
    EXPECT_TRUE(collectFrom(held).empty());
    hold.reset();
    EXPECT_EQ(collectFrom(held), (Ranges{{kPage, 2 * kPage}, {3 * kPage, 4 * kPage}}));
}

TEST(HeldBlocks, ValidateFindsAnAddressThatIsHeldTwice)
{
    HeldBlocks held;
    held.setAside(kHeld, 0);
    held.setAside(kHeld, 0);
    EXPECT_THROW_WITH(held.validate(), Error, "held twice");
}

} // namespace
} // namespace tensorhold::detail::pool
