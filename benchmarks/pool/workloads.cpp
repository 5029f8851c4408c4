#include "workloads.h"

#include "support/results.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/device/device.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <future>
#include <random>
#include <span>

namespace tensorhold::bench
{
namespace
{

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr std::size_t kRepeats = 5;
constexpr std::size_t kManyPasses = 30;

double nanosecondsSince(Clock::time_point start)
{
    return std::chrono::duration<double, std::nano>{Clock::now() - start}.count();
}

template <typename Measure>
double medianOf(Measure measure)
{
    std::vector<double> values(kRepeats);
    std::ranges::generate(values, measure);
    return median(values);
}

//! Returns sizes spread evenly on a log scale from `least` to `most`. Every allocator gets the same ones.
std::vector<std::size_t> mixedSizes(std::size_t count, std::size_t least, std::size_t most, std::size_t seed)
{
    std::mt19937_64 random{seed};
    std::uniform_real_distribution<double> exponent{std::log2(least), std::log2(most)};
    std::vector<std::size_t> sizes(count);
    std::generate(sizes.begin(), sizes.end(), [&] { return static_cast<std::size_t>(std::exp2(exponent(random))); });
    return sizes;
}

struct Block
{
    void* address;
    std::size_t bytes;
};

std::vector<Block> allocateAll(Allocator& allocator, std::vector<std::size_t> const& sizes, std::size_t stream)
{
    std::vector<Block> blocks;
    blocks.reserve(sizes.size());
    for (auto const bytes : sizes)
    {
        blocks.push_back({allocator.allocate(bytes, stream), bytes});
    }
    return blocks;
}

//! Calls `step`, which makes two calls, for `duration`, and returns the calls made in a nanosecond. A fixed count
//! would take minutes for an allocator whose time grows with the live blocks.
template <typename Step>
double callRate(Clock::duration duration, Step const& step)
{
    // The batches between readings of the clock start small, so that a slow allocator does not overrun by much.
    constexpr std::size_t kLargestBatch = 1024;
    auto const start = Clock::now();
    std::size_t steps = 0;
    for (std::size_t batch = 64; Clock::now() - start < duration; batch = std::min(2 * batch, kLargestBatch))
    {
        for (std::size_t index = 0; index < batch; ++index)
        {
            step();
        }
        steps += batch;
    }
    return 2 * static_cast<double>(steps) / nanosecondsSince(start);
}

double hitTime(Allocator& allocator, std::span<Block> blocks)
{
    auto next = blocks.begin();
    auto const hit = [&]
    {
        allocator.free(next->address, next->bytes, 0);
        next->address = allocator.allocate(next->bytes, 0);
        next = next + 1 == blocks.end() ? blocks.begin() : next + 1;
    };
    auto const measure = [&] { return 1 / callRate(25ms, hit); };
    measure();
    return medianOf(measure);
}

//! As hitTime, but each block comes back with the size of another, so that no cache of recent sizes serves it.
double changingHitTime(Allocator& allocator, std::span<Block> blocks)
{
    std::vector<std::size_t> sizes(blocks.size());
    std::ranges::transform(blocks, sizes.begin(), &Block::bytes);
    sizes.pop_back();
    std::size_t steps = 0;
    auto const hit = [&]
    {
        auto& block = blocks[steps % blocks.size()];
        allocator.free(block.address, block.bytes, 0);
        block.bytes = sizes[steps++ % sizes.size()];
        block.address = allocator.allocate(block.bytes, 0);
    };
    auto const measure = [&] { return 1 / callRate(25ms, hit); };
    measure();
    return medianOf(measure);
}

//! Passes over a trace on one subject.
class Passes
{
public:
    struct Times
    {
        double nsPerCall;
        double milliseconds; //!< Up to the final synchronisation.
    };

    Passes(Subject const& subject, Trace const& trace)
        : mSubject{subject}
        , mTrace{trace}
    {
    }

    //! Calls `use(block, call)` after each allocation.
    template <typename Use>
    Times run(Use const& use)
    {
        auto& allocator = mSubject.allocator();
        auto const start = Clock::now();
        auto const nsPerCall = mReplayer.runPass(
            [&](TraceCall const& call)
            {
                void* const block = allocator.allocate(call.bytes, call.stream);
                mLow = std::min(mLow, reinterpret_cast<std::uintptr_t>(block));
                mHigh = std::max(mHigh, reinterpret_cast<std::uintptr_t>(block) + call.bytes);
                use(block, call);
                return block;
            },
            [&](void* block, TraceCall const& call) { allocator.free(block, call.bytes, call.stream); });
        mSubject.streams().synchronize();
        return {nsPerCall, nanosecondsSince(start) / 1e6};
    }

    //! Peak reserved over peak live bytes, in the passes so far.
    [[nodiscard]] double getFootprint() const
    {
        return static_cast<double>(mSubject.allocator().peakReservedBytes().value_or(mHigh - mLow))
            / static_cast<double>(mTrace.peakLiveBytes);
    }

    //! Zeros for a peer.
    [[nodiscard]] PoolStats getStats() const
    {
        return mSubject.pool() != nullptr ? mSubject.pool()->getStats() : PoolStats{};
    }

private:
    Subject const& mSubject;
    Trace const& mTrace;
    cli::Replayer mReplayer{mTrace};
    std::uintptr_t mLow = UINTPTR_MAX;
    std::uintptr_t mHigh = 0;
};

//! `first` is from after the first pass, and `last` from kRepeats passes later. Reports nothing for a peer.
void reportSlowPaths(Subject const& subject, std::string const& row, PoolStats const& first, PoolStats const& last)
{
    if (subject.pool() == nullptr)
    {
        return;
    }
    for (auto const& [column, counter] : {std::pair{"Misses", &PoolStats::misses},
             std::pair{"Pages created", &PoolStats::pagesCreated}, std::pair{"Pages moved", &PoolStats::pagesMoved}})
    {
        reportFigure("Slow paths in the first pass", row, column, static_cast<double>(first.*counter));
        reportFigure(
            "Slow paths in a later pass", row, column, static_cast<double>(last.*counter - first.*counter) / kRepeats);
    }
}

} // namespace

void replayTrace(Subject const& subject, Trace const& trace, std::string const& name)
{
    auto const report
        = [&](char const* table, double value) { reportFigure(table, name, subject.contender().title, value); };
    Passes passes{subject, trace};
    auto const pass = [&] { return passes.run([](void* /*block*/, TraceCall const& /*call*/) {}).nsPerCall; };

    pass();
    auto const firstFootprint = passes.getFootprint();
    auto const first = passes.getStats();
    report("Nanoseconds a call in a later pass", medianOf(pass));
    report("Footprint in the first pass", firstFootprint);
    report("Footprint after 6 passes", passes.getFootprint());
    auto const last = passes.getStats();
    if (runsManyPasses(subject.contender()))
    {
        for (auto done = 1 + kRepeats; done < kManyPasses; ++done)
        {
            pass();
        }
        report("Footprint after 30 passes", passes.getFootprint());
    }
    reportSlowPaths(subject, name, first, last);
}

void replayWithKernels(Subject const& subject, Trace const& trace, std::string const& name)
{
    auto* const fillBlock = reinterpret_cast<FillBlock*>(loadSymbol("fillKernel", "fillBlock"));
    auto const& streams = subject.streams().refs();
    // Loading the kernel is no part of any allocator's time.
    for (auto const stream : streams)
    {
        fillBlock(nullptr, 0, stream.get());
    }
    subject.streams().synchronize();

    auto const table = name + " with kernels";
    auto const report
        = [&](char const* row, double value) { reportFigure(table, row, subject.contender().title, value); };
    auto const fill
        = [&](void* block, TraceCall const& call) { fillBlock(block, call.bytes, streams[call.stream].get()); };
    Passes passes{subject, trace};
    auto const pass = [&] { return passes.run(fill).milliseconds; };

    report("First pass, ms", pass());
    auto const firstFootprint = passes.getFootprint();
    auto const first = passes.getStats();
    report("Later pass, ms", medianOf(pass));
    report("Footprint in the first pass", firstFootprint);
    report("Footprint after 6 passes", passes.getFootprint());
    reportSlowPaths(subject, table, first, passes.getStats());
}

void measureHits(Subject const& subject)
{
    constexpr std::size_t kFew = 16;
    constexpr std::size_t kCrowd = 100'000;
    auto& allocator = subject.allocator();
    auto const report = [&](char const* row, double value)
    { reportFigure("Nanoseconds a call for a hit", row, subject.contender().title, value); };

    auto few = allocateAll(allocator, mixedSizes(kFew, 256, 64 * kKiB, 1), 0);
    report("16 small blocks", hitTime(allocator, few));
    auto large = allocateAll(allocator, mixedSizes(kFew, 2 * kMiB, 64 * kMiB, 2), 0);
    report("16 large blocks", hitTime(allocator, large));

    auto crowd = allocateAll(allocator, mixedSizes(kCrowd, 256, 64 * kKiB, 3), 0);
    // The array is shuffled and then walked in order, so that only the allocator's own cache misses are measured.
    std::shuffle(crowd.begin(), crowd.end(), std::mt19937_64{4});
    report("16 among 100,000", hitTime(allocator, std::span{crowd}.first(kFew)));
    report("All 100,000 at random", hitTime(allocator, crowd));

    constexpr std::size_t kHole = 256;
    auto const holed = allocateAll(allocator, std::vector(2 * kCrowd, kHole), 0);
    // From the top down, since an allocator with one sorted list of free blocks would otherwise walk it at each free.
    for (auto index = holed.size(); index > 0; index -= 2)
    {
        allocator.free(holed[index - 2].address, kHole, 0);
    }
    auto varied = allocateAll(allocator, mixedSizes(kFew * kFew, 2 * kHole, 64 * kKiB, 5), 0);
    report("Among 100,000 holes", changingHitTime(allocator, varied));
}

void measureMisses(Subject const& subject)
{
    // The counts of blocks and holes are the same however many streams share them.
    constexpr std::size_t kHoles = 640;
    constexpr std::size_t kHoleBytes = 3 * kMiB;
    constexpr std::size_t kMisses = 640;
    constexpr std::size_t kMissBytes = 5 * kMiB;
    auto& allocator = subject.allocator();
    auto const streamCount = subject.streams().refs().size();

    std::vector<void*> holes;
    for (std::size_t index = 0; index < kHoles; ++index)
    {
        // The second block stays, and keeps the hole apart from the stream's next one.
        holes.push_back(allocateAll(allocator, {kHoleBytes, kHoleBytes}, index % streamCount).front().address);
    }
    for (std::size_t index = 0; index < kHoles; ++index)
    {
        allocator.free(holes[index], kHoleBytes, index % streamCount);
    }
    subject.streams().synchronize();

    auto const start = Clock::now();
    for (std::size_t index = 0; index < kMisses; ++index)
    {
        allocator.allocate(kMissBytes, index % streamCount);
    }
    reportFigure("Microseconds for a block that fits no hole", fmt::format("{} streams", streamCount),
        subject.contender().title, nanosecondsSince(start) / 1e3 / kMisses);
}

void measureThreads(Subject const& subject, PageKind pages)
{
    // A prime count of blocks, so that each takes every size in turn.
    constexpr std::size_t kBlocks = 61;
    constexpr std::size_t kSizes = 4096;
    auto& allocator = subject.allocator();
    std::vector<std::vector<Block>> blocks;
    std::vector<std::vector<std::size_t>> sizes;
    for (std::size_t stream = 0; stream < kThreadCount; ++stream)
    {
        blocks.push_back(allocateAll(allocator, mixedSizes(kBlocks, 256, 4 * kMiB, stream), stream));
        sizes.push_back(mixedSizes(kSizes, 256, 4 * kMiB, kThreadCount + stream));
    }

    // Calls over the time from the first thread's start to the last thread's end.
    auto const round = [&]
    {
        auto const work = [&](std::size_t stream)
        {
            if (pages == PageKind::kGPU)
            {
                common::setDevice(0);
            }
            std::size_t steps = 0;
            auto const replace = [&, own = blocks[stream].data(), next = sizes[stream].data()]
            {
                auto& block = own[steps % kBlocks];
                allocator.free(block.address, block.bytes, stream);
                block.bytes = next[steps++ % kSizes];
                block.address = allocator.allocate(block.bytes, stream);
            };
            callRate(100ms, replace);
            return 2 * steps;
        };
        auto const start = Clock::now();
        std::vector<std::future<std::size_t>> threads;
        for (std::size_t stream = 0; stream < kThreadCount; ++stream)
        {
            threads.push_back(std::async(std::launch::async, work, stream));
        }
        std::size_t calls = 0;
        for (auto& thread : threads)
        {
            calls += thread.get();
        }
        return 1e3 * static_cast<double>(calls) / nanosecondsSince(start);
    };
    round();
    reportFigure("Million calls a second", fmt::format("{} threads, each on its own stream", kThreadCount),
        subject.contender().title, medianOf(round));
}

} // namespace tensorhold::bench
