#include "memory/host/chunkLayout.h"

#include "support/expect.h"

#include <random>

namespace tensorhold::test
{
namespace
{

TEST(ChunkLayout, RefusesANullOrOverlappingChunkAndChangesNothing)
{
    ChunkLayout layout;
    layout.addChunk({1000, 2000});
    EXPECT_THROW_WITH(layout.addChunk({0, 500}), Error, "null", "500 bytes");
    EXPECT_THROW_WITH(layout.addChunk({1999, 3000}), Error, "twice");
    EXPECT_EQ(layout.getReservedSize(), 1000U);
    layout.validate();
}

TEST(ChunkLayout, KeepsItsInvariantOverRandomCallsAndGivesEveryChunkBack)
{
    constexpr std::size_t kChunkSize = 64;
    ChunkLayout layout;
    std::mt19937 random{3};
    std::vector<ChunkLayout::Placed> live;
    Address nextChunk = kChunkSize;
    std::size_t chunks = 0;
    for (int step = 0; step < 2000 || !live.empty(); ++step)
    {
        if (step >= 2000 || (!live.empty() && random() % 100 < 45))
        {
            std::swap(live[random() % live.size()], live.back());
            layout.giveBack(live.back());
            live.pop_back();
        }
        else if (auto const block = layout.take(1 + random() % kChunkSize))
        {
            live.push_back(*block);
        }
        else
        {
            layout.addChunk({nextChunk, nextChunk + kChunkSize});
            nextChunk += kChunkSize;
            ++chunks;
        }
        if (step % 100 == 0)
        {
            chunks -= layout.takeFreeChunks().size();
        }
        layout.validate();
    }
    EXPECT_EQ(layout.takeFreeChunks().size(), chunks);
    EXPECT_TRUE(layout.getSegments().empty());
}

} // namespace
} // namespace tensorhold::test
