#include "memory/host/pinnedArena.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(PinnedArena, PinsAChunkOnlyWhenNoneHasRoomAndUnpinsOnlyEmptyOnes)
{
    std::atomic<std::size_t> pinnedBytes{};
    {
        PinnedArena arena{pinnedBytes};
        auto const first = arena.take(kMiB, 2 * kMiB);
        auto const second = arena.take(kMiB, 2 * kMiB);
        EXPECT_EQ(pinnedBytes, 2 * kMiB);
        auto const third = arena.take(3 * kMiB, 2 * kMiB);
        EXPECT_EQ(pinnedBytes, 5 * kMiB);
        arena.give(first);
        arena.give(third);
        arena.unpinEmptyChunks();
        arena.validate();
        EXPECT_EQ(pinnedBytes, 2 * kMiB);
        std::ranges::fill(second, std::byte{1});
    }
    EXPECT_EQ(pinnedBytes, 0U);
}

} // namespace
} // namespace tensorhold::detail::pool
