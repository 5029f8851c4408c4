#include "memory/pool/accounts.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(Accounts, CountWhatSleepsApartButUnderItsTag)
{
    TagScope const scope{"accounts"};
    Block const block{kPage, 1000, false, currentTagLabel().tag};
    Accounts accounts{0};
    accounts.getTags().open(block.tag);
    accounts.addBlock(block);
    accounts.resize(0, {}, {1, kPage}, false);
    EXPECT_EQ(accounts.getTotals()[kUSED_BYTES], kPage + 1024);
    accounts.putToSleep(block.tag, {1000, 1024});
    PoolStats stats;
    accounts.report(stats);
    EXPECT_EQ(std::tuple(stats.liveBytes, stats.sleepingBytes, stats.peakLiveBytes), std::tuple(1U, 1000U, 1001U));
    EXPECT_EQ(accounts.getTags().find(block.tag)->getLimitedBytes(), 1000U);

    Accounts recount{0};
    EXPECT_THROW_WITH(accounts.validate(recount), Error, "count the live memory");
    accounts.removeBlock(block, true);
    recount.resize(0, {}, {1, kPage}, false);
    accounts.validate(recount);
}

//! As a hit does. Returns whether the meter asked to be reconciled.
bool count(Accounts& accounts, Meter& meter, Block block, bool isFreed)
{
    bool const hasAsked = isFreed ? meter.remove(block, false) : meter.add(block);
    if (hasAsked)
    {
        accounts.reconcile(meter);
    }
    return hasAsked;
}

TEST(Accounts, KeepEveryPeakExactOverManyMeters)
{
    std::mt19937 random{1};
    Accounts accounts{0};
    std::array<Meter, 20> meters;
    Accounts onOneMeter{0};
    Counts peaks{};
    std::vector<Block> live;
    for (std::size_t step = 0; step < 20'000; ++step)
    {
        // Three meters are in use at a time, so the others leave the list and come back.
        auto& meter = meters[(step / 200 + random() % 3) % meters.size()];
        bool const isFreed = random() % 64 < live.size();
        auto const note = FrameworkNote::of(random() % 2, random() % 512);
        if (isFreed)
        {
            std::swap(live[random() % live.size()], live.back());
            count(accounts, meter, live.back(), true);
            onOneMeter.removeBlock(live.back(), false);
            live.pop_back();
        }
        else
        {
            count(accounts, meter, live.emplace_back(Block{kPage, 512 + random() % kPage, false, 0, note}), false);
            onOneMeter.addBlock(live.back());
        }
        auto const now = onOneMeter.getTotals();
        for (std::size_t counter = kLIVE_BYTES; counter < kCOUNTERS; ++counter)
        {
            peaks[counter] = std::max(peaks[counter], static_cast<std::int64_t>(now[counter]));
        }
        if (random() % 100 == 0)
        {
            ASSERT_EQ(accounts.getTotals().peaks, peaks) << step;
            accounts.validate(onOneMeter);
            accounts.resetPeaks(kLIVE_BYTES, kCOUNTERS);
            std::ranges::transform(now.added, now.removed, peaks.begin(), std::minus{});
            peaks[kBLOCKS] = peaks[kLARGE_BLOCKS] = 0;
        }
    }
}

TEST(Accounts, LeaveMetersAloneOnceTheirWorkRepeats)
{
    Accounts accounts{0};
    std::array<Meter, 4> meters;
    Block const block{kPage, kPage, false, 0, FrameworkNote::of(1, 0)};
    auto const countAsking = [&]
    {
        int asking = 0;
        for (bool const isFreed : {false, true})
        {
            std::ranges::for_each(meters, [&](Meter& meter) { asking += count(accounts, meter, block, isFreed); });
        }
        return asking;
    };
    EXPECT_EQ(countAsking(), 4);
    EXPECT_EQ(countAsking(), 0);
}

TEST(Accounts, TellOfTheFreeThatPassesTheLowWater)
{
    Accounts accounts{0};
    Meter meter;
    Block const block{kPage, kPage};
    for (int index = 0; index < 4; ++index)
    {
        count(accounts, meter, block, false);
    }
    accounts.setLowWater(2 * kPage);
    EXPECT_FALSE(meter.remove(block, false));
    EXPECT_FALSE(meter.remove(block, false));
    EXPECT_TRUE(meter.remove(block, false));
    EXPECT_TRUE(accounts.reconcile(meter));
}

} // namespace
} // namespace tensorhold::detail::pool
