#include "workloads.h"

#include "tensorhold/core/byteSize.h"
#include "tensorhold/device/device.h"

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

double nanosecondsSince(Clock::time_point start)
{
    return std::chrono::duration<double, std::nano>{Clock::now() - start}.count();
}

template <typename Measure>
double medianOf(Measure measure)
{
    std::array<double, kRepeats> values{};
    std::generate(values.begin(), values.end(), measure);
    std::sort(values.begin(), values.end());
    return values[kRepeats / 2];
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
    constexpr std::size_t kStepsPerClockRead = 1024;
    auto const start = Clock::now();
    std::size_t steps = 0;
    for (; Clock::now() - start < duration; steps += kStepsPerClockRead)
    {
        for (std::size_t index = 0; index < kStepsPerClockRead; ++index)
        {
            step();
        }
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

template <typename Use>
Figures replay(Subject const& subject, Trace const& trace, Use const& use)
{
    auto& allocator = subject.allocator();
    cli::Replayer replayer{trace};
    auto low = UINTPTR_MAX;
    std::uintptr_t high = 0;
    std::vector<double> milliseconds;
    auto const pass = [&]
    {
        auto const start = Clock::now();
        auto const nsPerCall = replayer.runPass(
            [&](TraceCall const& call)
            {
                void* const block = allocator.allocate(call.bytes, call.stream);
                low = std::min(low, reinterpret_cast<std::uintptr_t>(block));
                high = std::max(high, reinterpret_cast<std::uintptr_t>(block) + call.bytes);
                use(block, call);
                return block;
            },
            [&](void* block, TraceCall const& call) { allocator.free(block, call.bytes, call.stream); });
        subject.streams().synchronize();
        milliseconds.push_back(nanosecondsSince(start) / 1e6);
        return nsPerCall;
    };
    auto const footprint = [&]
    {
        return static_cast<double>(allocator.peakReservedBytes().value_or(high - low))
            / static_cast<double>(trace.peakLiveBytes);
    };
    auto const stats = [&] { return subject.pool() != nullptr ? subject.pool()->getStats() : PoolStats{}; };

    Figures figures{};
    pass();
    figures[kFIRST_FOOTPRINT] = footprint();
    auto const first = stats();
    figures[kNS_PER_CALL] = medianOf(pass);
    figures[kFINAL_FOOTPRINT] = footprint();
    auto const last = stats();
    figures[kFIRST_MS] = milliseconds.front();
    figures[kLATER_MS] = medianOf([&, index = std::size_t{0}]() mutable { return milliseconds[++index]; });

    auto const count = [&](Figure inFirst, Figure inLater, std::uint64_t PoolStats::*counter)
    {
        figures[inFirst] = static_cast<double>(first.*counter);
        figures[inLater] = static_cast<double>(last.*counter - first.*counter) / kRepeats;
    };
    count(kFIRST_MISSES, kLATER_MISSES, &PoolStats::misses);
    count(kFIRST_CREATED, kLATER_CREATED, &PoolStats::pagesCreated);
    count(kFIRST_MOVED, kLATER_MOVED, &PoolStats::pagesMoved);
    return figures;
}

} // namespace

Figures replayTrace(Subject const& subject, Trace const& trace)
{
    return replay(subject, trace, [](void* /*block*/, TraceCall const& /*call*/) {});
}

Figures replayWithKernels(Subject const& subject, Trace const& trace)
{
    auto* const fillBlock = reinterpret_cast<FillBlock*>(loadSymbol("fillKernel", "fillBlock"));
    auto const& streams = subject.streams().refs();
    // Loading the kernel is no part of any allocator's time.
    for (auto const stream : streams)
    {
        fillBlock(nullptr, 0, stream.get());
    }
    subject.streams().synchronize();
    return replay(subject, trace,
        [&](void* block, TraceCall const& call) { fillBlock(block, call.bytes, streams[call.stream].get()); });
}

Figures measureHits(Subject const& subject)
{
    constexpr std::size_t kFew = 16;
    constexpr std::size_t kCrowd = 100'000;
    auto& allocator = subject.allocator();
    Figures figures{};

    auto few = allocateAll(allocator, mixedSizes(kFew, 256, 64 * kKiB, 1), 0);
    figures[kHIT_NS] = hitTime(allocator, few);
    auto large = allocateAll(allocator, mixedSizes(kFew, 2 * kMiB, 64 * kMiB, 2), 0);
    figures[kLARGE_HIT_NS] = hitTime(allocator, large);

    auto crowd = allocateAll(allocator, mixedSizes(kCrowd, 256, 64 * kKiB, 3), 0);
    // The array is shuffled and then walked in order, so that only the allocator's own cache misses are measured.
    std::shuffle(crowd.begin(), crowd.end(), std::mt19937_64{4});
    figures[kCROWDED_HIT_NS] = hitTime(allocator, std::span{crowd}.first(kFew));
    figures[kSCATTERED_HIT_NS] = hitTime(allocator, crowd);

    constexpr std::size_t kHole = 256;
    auto const holed = allocateAll(allocator, std::vector(2 * kCrowd, kHole), 0);
    for (std::size_t index = 0; index < holed.size(); index += 2)
    {
        allocator.free(holed[index].address, kHole, 0);
    }
    auto varied = allocateAll(allocator, mixedSizes(kFew * kFew, 2 * kHole, 64 * kKiB, 5), 0);
    figures[kHOLED_HIT_NS] = changingHitTime(allocator, varied);
    return figures;
}

Figures measureThreads(Subject const& subject, PageKind pages)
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
    Figures figures{};
    figures[kMILLION_CALLS_PER_SECOND] = medianOf(round);
    return figures;
}

} // namespace tensorhold::bench
