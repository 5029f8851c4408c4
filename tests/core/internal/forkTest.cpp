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
    std::latch hasForked{1};
    std::jthread const holder{[&]
        {
            std::unique_lock lock{mutex};
            isHeld.count_down();
            // This only gives a fork that does not wait the time to show it.
            std::this_thread::sleep_for(std::chrono::milliseconds{50});
            isWhole = true;
            lock.unlock();
            // ThreadSanitizer fails a child that inherits a thread which has ended and was not joined.
            hasForked.wait();
        }};
    isHeld.wait();
    EXPECT_TRUE(succeedsInAChild([&] { return mutex.try_lock() && isWhole; }));
    hasForked.count_down();
}

} // namespace
} // namespace tensorhold::test
