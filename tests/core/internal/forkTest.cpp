#include "core/forkSafeMutex.h"
#include "core/forkWatch.h"
#include "support/child.h"

#include <gtest/gtest.h>

#include <latch>
#include <thread>

namespace tensorhold::test
{
namespace
{

int gHookRuns = 0;
ForkHook const kCountingHook{[] { ++gHookRuns; }};

TEST(Fork, OnlyTheChildRunsHooksAndFindsOlderObjectsInherited)
{
    ForkWatch const older;
    EXPECT_TRUE(succeedsInAChild([&] { return gHookRuns == 1 && older.isInherited() && !ForkWatch{}.isInherited(); }));
    EXPECT_EQ(gHookRuns, 0);
    EXPECT_FALSE(older.isInherited());
}

TEST(Fork, ChangesTheCountInBothProcesses)
{
    auto const before = ForkHook::getForkCount();
    EXPECT_TRUE(succeedsInAChild([&] { return ForkHook::getForkCount() != before; }));
    EXPECT_NE(ForkHook::getForkCount(), before);
}

TEST(Fork, WaitsForTheHolderOfAForkSafeMutex)
{
    auto& mutex = forkSafeMutex<struct ForkTestOwner>();
    bool isWhole = false;
    std::latch isHeld{1};
    std::jthread const holder{[&]
        {
            std::scoped_lock const lock{mutex};
            isHeld.count_down();
            // This only gives a fork that does not wait the time to show it.
            std::this_thread::sleep_for(std::chrono::milliseconds{50});
            isWhole = true;
        }};
    isHeld.wait();
    EXPECT_TRUE(succeedsInAChild([&] { return mutex.try_lock() && isWhole; }));
}

} // namespace
} // namespace tensorhold::test
