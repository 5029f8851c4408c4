#include "memory/pool/liveBlocks.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

class LiveBlocksTest : public HostParts
{
protected:
    Address allocate(std::size_t bytes)
    {
        HostWait wait;
        return blocks.allocate(bytes, kBlockAlignment, timeline, ArenaId::kDEFAULT, {}, wait);
    }

    Timeline const timeline{};
    LiveBlocks blocks{parts, grower, reclaimer};
};

TEST_F(LiveBlocksTest, ABlockIsInItsTableExactlyWhileItIsCounted)
{
    auto const block = allocate(1000);
    EXPECT_EQ(blocks.findOwner(block + 999), block);
    EXPECT_EQ(parts.accounts.getTotals()[kUSED_BYTES], 1024U);
    validateParts(parts);
    EXPECT_THROW_WITH(blocks.free(block + 256, &timeline, -1), Error, "256 bytes into the block");
    blocks.free(block, &timeline, -1);
    EXPECT_THROW_WITH(blocks.free(block, &timeline, -1), Error, "freed already");
    EXPECT_EQ(blocks.findOwner(block), 0U);
    EXPECT_EQ(parts.accounts.getTotals()[kUSED_BYTES], 0U);
    validateParts(parts);
}

TEST_F(LiveBlocksTest, ABlockWithAUseIsMarkedAndSetAsideAtItsFree)
{
    auto const block = allocate(kPage);
    auto const hold = std::make_shared<HoldToken>();
    blocks.addUse(block, {.hold = hold});
    EXPECT_TRUE(findBlock(parts, block).hasUses);
    blocks.free(block, &timeline, -1);
    EXPECT_EQ(parts.held.listFreed(), (Ranges{{block, block + kPage}}));
    EXPECT_NE(allocate(kPage), block);
    validateParts(parts);
}

} // namespace
} // namespace tensorhold::detail::pool
