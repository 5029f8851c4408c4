//! View objects are recycled through a list in each thread. The sanitizers check these tests for leaks and races.

#include "fixtures.h"

#include <algorithm>
#include <cstdlib>
#include <thread>

namespace tensorhold::test
{
namespace
{

constexpr std::int64_t kRows = 2000; // More than a thread's list holds.

std::vector<ITensor::UniquePtr> sliceEachRow(ITensor::SharedPtr const& root)
{
    std::vector<ITensor::UniquePtr> views;
    for (std::size_t row = 0; row < kRows; ++row)
    {
        views.push_back(ITensor::slice(root, row, 1));
    }
    return views;
}

bool holdEachRow(std::vector<ITensor::UniquePtr> const& views)
{
    std::int32_t row = 0;
    return std::all_of(
        views.begin(), views.end(), [&](auto const& view) { return *bufferCast<std::int32_t>(*view) == row++; });
}

//! Takes and drops a view in its destructor.
struct LateUser
{
    ~LateUser()
    {
        view.reset();
        if (!holdEachRow(sliceEachRow(root)))
        {
            std::abort();
        }
    }

    ITensor::SharedPtr root;
    ITensor::UniquePtr view;
};

TEST(ViewLifetime, ThreadsShareOneParentAndDropEachOthersViews)
{
    auto const root = makeIota({kRows});
    ITensor::SharedPtr const parent = ITensor::view(root);
    std::vector<std::vector<ITensor::UniquePtr>> batches(4);
    for (int round = 0; round < 3; ++round)
    {
        std::vector<std::jthread> threads;
        threads.reserve(batches.size());
        for (auto& batch : batches)
        {
            threads.emplace_back(
                [&]
                {
                    batch.clear();
                    batch = sliceEachRow(parent);
                });
        }
    }
    EXPECT_TRUE(std::all_of(batches.begin(), batches.end(), holdEachRow));
    batches.clear();
    EXPECT_EQ(root.use_count(), 2);
}

TEST(ViewLifetime, ViewsWorkWhileAThreadExits)
{
    auto const root = makeIota({kRows});
    std::jthread{[&]
        {
            // Built before the thread's list is first used, so destroyed after it has closed.
            thread_local LateUser user{root, ITensor::view(root)};
            sliceEachRow(root);
        }}
        .join();
    EXPECT_EQ(root.use_count(), 1);
}

[[noreturn]] void exitWithStaticViews()
{
    auto const root = makeIota({kRows});
    static LateUser user{root, ITensor::view(root)};
    sliceEachRow(root);
    std::exit(7);
}

TEST(ViewLifetime, ViewsWorkWhileTheProcessExits)
{
    EXPECT_EXIT(exitWithStaticViews(), testing::ExitedWithCode(7), "");
}

TEST(ViewLifetime, ALongChainKeepsOnlyItsEnds)
{
    constexpr std::int64_t kDepth = 100'000;
    auto const root = makeIota({kDepth + 1});
    auto tip = root;
    for (std::int64_t level = 0; level < kDepth; ++level)
    {
        tip = ITensor::slice(tip, 1);
    }
    EXPECT_EQ(describe(tip), "(1) from 100000");
    EXPECT_EQ(root.use_count(), 2);
}

} // namespace
} // namespace tensorhold::test
