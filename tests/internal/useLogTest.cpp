#include "lifetime/useLog.h"
#include "lifetime/releases.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(UseLog, GivesTheUsesInsideARangeToWhoeverTakesIt)
{
    std::array<char, 4> memory{};
    auto const hold = logHold(&memory[2]);
    EXPECT_TRUE(takeUses(memory.data(), 2).empty());
    EXPECT_TRUE(findUses(memory.data(), 3).hasHold());
    EXPECT_TRUE(takeUses(memory.data(), 3).hasHold());
    EXPECT_TRUE(findUses(memory.data(), 3).empty());
}

TEST(UseLog, KeepsTheLatestUseOfBorrowedMemoryWhateverItsAddress)
{
    std::array<char, 2> memory{};
    CudaStream const stream;
    auto& state = *timelineOf(stream).getState();
    setBorrowed(memory.data(), memory.size(), true);
    EXPECT_FALSE(logUse(&memory[1], state));
    findUses(memory.data(), memory.size()).awaitQueuedWork();
    test::StreamGate const gate{stream};
    logUse(memory.data(), state);
    setBorrowed(memory.data(), memory.size(), false);
    EXPECT_FALSE(takeUses(memory.data(), memory.size()).isOver());
}

TEST(UseLog, KeepsTheUseThatSetsOffASweepThatFails)
{
    SKIP_UNLESS_STAND_IN("it injects a fault");
    std::vector<char> memory(100'000);
    BlockedStream const busy;
    auto const use = useBy(busy);
    test::InjectedFault const fault{1, "cuEventRecord"};
    std::size_t count = 0;
    while (!fault.fired())
    {
        auto const* const address = &memory.at(count++);
        logFailure([&] { logUse(address, use); });
    }
    EXPECT_FALSE(findUses(&memory[count - 1], 1).empty());
    forgetUses(memory.data(), memory.size());
}

TEST(Releases, WaitForQueuedWork)
{
    BlockedStream busy;
    bool wasIdle = false;
    busy.releaseAfter();
    releaseAfter(setOf({useBy(busy)}), [&] { wasIdle = busy.isReleased(); });
    EXPECT_TRUE(wasIdle);
}

TEST(Releases, ArePutOffForAHoldAndThenRunOnce)
{
    auto hold = std::make_shared<HoldToken>();
    int releases = 0;
    releaseAfter(setOf({{.hold = hold}}), [&releases] { ++releases; });
    EXPECT_FALSE(releaseOverdue());
    hold.reset();
    EXPECT_TRUE(releaseOverdue());
    EXPECT_FALSE(releaseOverdue());
    EXPECT_EQ(releases, 1);
}

} // namespace
} // namespace tensorhold::detail::pool
