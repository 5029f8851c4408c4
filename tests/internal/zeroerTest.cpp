#include "memory/residency/zeroer.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(Zeroer, OnTheHostTouchesOnlyWhatWasTakenBack)
{
    std::vector<std::uint8_t> bytes(4, 1);
    auto const begin = toAddress(bytes.data());
    Commit commit{{{begin, begin + 4}}, {{begin + 1, begin + 3}}, {}};
    Zeroer{-1}.zero(commit);
    EXPECT_EQ(bytes, (std::vector<std::uint8_t>{1, 0, 0, 1}));
}

TEST(Zeroer, WritesBehindEarlierUsesAndAheadOfLaterWorkWithoutWaiting)
{
    DevicePool pool;
    CudaStream const later;
    auto* const block = static_cast<std::uint8_t*>(pool.allocate(kKiB, later));
    Zeroer zeroer{0};
    Commit commit{{{toAddress(block), toAddress(block) + 2}}, {}, {}};
    zeroer.zero(commit); // The real driver may wait for all streams at its first fill.

    BlockedStream earlier;
    test::fillDevice(block, 1, 3, earlier);
    commit.earlierUses = setOf({useBy(earlier)});
    zeroer.zero(commit);
    test::fillDevice(block, 2, 1, later);
    EXPECT_FALSE(earlier.isReleased());
    finish(earlier);
    later.synchronize();
    EXPECT_EQ(test::readDevice(block, 3), (std::vector<std::uint8_t>{2, 0, 1}));
    pool.free(block, later);
}

} // namespace
} // namespace tensorhold::detail::pool
