#include "core/workers.h"

#include "support/child.h"
#include "support/expect.h"
#include "tensorhold/core/error.h"
#include "tensorhold/core/threads.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <latch>
#include <thread>
#include <vector>

namespace tensorhold::test
{
namespace
{

using namespace std::chrono_literals;

std::size_t countWorkers()
{
    std::size_t count = 0;
    for (auto const& task : std::filesystem::directory_iterator{"/proc/self/task"})
    {
        std::string name;
        std::getline(std::ifstream{task.path() / "comm"}, name);
        count += name == "tensorhold" ? 1 : 0;
    }
    return count;
}

//! Returns only if `threads` runs were under way at once.
void onEachOf(std::size_t threads, std::function<void()> const& action)
{
    std::latch all{static_cast<std::ptrdiff_t>(threads)};
    runOnThreads(threads,
        [&]
        {
            all.arrive_and_wait();
            action();
        });
}

cpu_set_t ownCores()
{
    cpu_set_t cores{};
    sched_getaffinity(0, sizeof(cores), &cores);
    return cores;
}

//! Each test begins with a limit of 4 and no workers.
class Workers : public testing::Test
{
protected:
    void SetUp() override
    {
        setThreadLimit(1);
        while (countWorkers() > 0)
        {
            std::this_thread::sleep_for(1ms);
        }
        setThreadLimit(4);
    }

    void TearDown() override
    {
        unsetenv("TENSORHOLD_THREADS");
        setThreadLimit(0);
    }
};

TEST_F(Workers, TheLimitComesFromTheCallThenTheVariableThenTheCores)
{
    setenv("TENSORHOLD_THREADS", "37", 1);
    EXPECT_EQ(getThreadLimit(), 4U);
    setThreadLimit(0);
    EXPECT_EQ(getThreadLimit(), 37U);
    setenv("TENSORHOLD_THREADS", "", 1);
    setThreadLimit(0);
    auto const cores = ownCores();
    EXPECT_GE(getThreadLimit(), 1U);
    EXPECT_LE(getThreadLimit(), static_cast<std::size_t>(std::min(CPU_COUNT(&cores), 16)));
}

TEST_F(Workers, ABadLimitIsRefusedAndChangesNothing)
{
    EXPECT_THROW_WITH(setThreadLimit(257), Error, "257", "256");
    for (auto const* const text : {"0", "-1", "257", "4x", "2.5", "many", "99999999999999999999999"})
    {
        setenv("TENSORHOLD_THREADS", text, 1);
        EXPECT_THROW_WITH(setThreadLimit(0), Error, "TENSORHOLD_THREADS", text, "1 to 256");
    }
    EXPECT_EQ(getThreadLimit(), 4U);
}

TEST_F(Workers, StartOnlyAsNeededAndWithinTheLimit)
{
    parallelFor(0, [](std::size_t) { FAIL(); });
    parallelFor(1, [](std::size_t) {});
    runOnThreads(1, [] {});
    EXPECT_EQ(countWorkers(), 0U);
    onEachOf(2, [] {});
    onEachOf(2, [] {});
    EXPECT_EQ(countWorkers(), 1U);
    onEachOf(4, [] {});
    runOnThreads(100, [] { std::this_thread::sleep_for(10ms); });
    EXPECT_EQ(countWorkers(), 3U);
}

TEST_F(Workers, ServeEachIndexOnceForConcurrentAndNestedCallers)
{
    std::vector<std::jthread> callers(4);
    for (auto& caller : callers)
    {
        caller = std::jthread{[]
            {
                for (std::size_t rows = 0; rows < 100; ++rows)
                {
                    std::vector<int> calls(rows * 5);
                    parallelFor(
                        rows, [&](std::size_t row) { parallelFor(5, [&](std::size_t at) { ++calls[row * 5 + at]; }); });
                    EXPECT_EQ(calls, std::vector<int>(rows * 5, 1));
                    setThreadLimit(rows % 5 + 1);
                }
            }};
    }
}

TEST_F(Workers, ThatAreAllBlockedDoNotHoldUpAnotherCaller)
{
    std::latch blocked{5};
    std::latch released{1};
    auto const block = [&]
    {
        blocked.count_down();
        released.wait();
    };
    std::jthread const other{[&] { runOnThreads(4, block); }};
    blocked.arrive_and_wait();
    int calls = 0;
    parallelFor(100, [&](std::size_t) { ++calls; });
    EXPECT_EQ(calls, 100);
    released.count_down();
}

TEST_F(Workers, PassAnExceptionToTheCallerAndBeginNoFurtherTask)
{
    auto const throwOnWorkers = [caller = gettid()]
    {
        if (gettid() != caller)
        {
            throw Error{"from a worker"};
        }
    };
    EXPECT_THROW_WITH(onEachOf(4, throwOnWorkers), Error, "from a worker");
    auto const throwOnce = [](std::size_t index)
    {
        if (index == 10)
        {
            throw Error{"the tenth"};
        }
    };
    EXPECT_THROW_WITH(parallelFor(std::size_t{1} << 60, throwOnce), Error, "the tenth");
}

TEST_F(Workers, UseNoCpuWhileIdle)
{
    onEachOf(4, [] {});
    auto const before = std::clock();
    std::this_thread::sleep_for(200ms);
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 20);
}

TEST_F(Workers, BlockSignalsAndDoNotInheritANarrowAffinity)
{
    auto const wide = ownCores();
    std::jthread const narrow{[&wide]
        {
            cpu_set_t one{};
            CPU_SET(sched_getcpu(), &one);
            sched_setaffinity(0, sizeof(one), &one);
            onEachOf(4,
                [&, caller = gettid()]
                {
                    sigset_t mask;
                    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
                    EXPECT_EQ(sigismember(&mask, SIGINT), gettid() != caller);
                    EXPECT_EQ(sigismember(&mask, SIGBUS), 0);
                    auto const cores = ownCores();
                    EXPECT_TRUE(CPU_EQUAL(&cores, gettid() == caller ? &one : &wide));
                });
        }};
}

TEST_F(Workers, StartAfreshInAForkedChild)
{
#ifdef __SANITIZE_THREAD__
    GTEST_SKIP() << "ThreadSanitizer allows no threads in a forked child";
#endif
    onEachOf(4, [] {});
    EXPECT_TRUE(succeedsInAChild(
        []
        {
            alarm(20);
            onEachOf(4, [] {});
            return true;
        }));
}

TEST_F(Workers, ServeAnExitHandlerAndLetTheProcessEnd)
{
    auto const work = [] { onEachOf(4, [] {}); };
    EXPECT_EXIT((std::atexit(work), work(), std::exit(7)), testing::ExitedWithCode(7), "");
}

} // namespace
} // namespace tensorhold::test
