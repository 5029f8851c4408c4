// Everything at once, from eight threads under a tight limit, in rounds between which nothing may have grown.

#include "io/scratchFolder.h"
#include "soak/streamedWeights.h"
#include "soak/worker.h"
#include "support/graph.h"
#include "support/sanitizer.h"
#include "support/standIn.h"

#include <malloc.h>
#include <unistd.h>

#include <future>
#include <iostream>

namespace tensorhold::test
{
namespace
{

constexpr int kSoakThreads = 8;
constexpr unsigned kLeastRounds = kIsSanitized ? 4 : 6;

unsigned settingOr(char const* variable, unsigned otherwise)
{
    char const* const text = std::getenv(variable);
    return text != nullptr ? static_cast<unsigned>(std::stoul(text)) : otherwise;
}

std::size_t countEntries(char const* folder)
{
    return std::distance(std::filesystem::directory_iterator{folder}, {});
}

struct Gauge
{
    std::size_t value;
    std::size_t slack; //!< What caches and timing may add once the first half of the run is over.
};

std::map<std::string, Gauge> readGauges(std::size_t graphs)
{
    std::size_t total{};
    std::size_t available{};
    require(cuMemGetInfo(&available, &total));
    std::map<std::string, Gauge> gauges{{"descriptors", {countEntries("/proc/self/fd"), 2}},
        {"threads", {countEntries("/proc/self/task"), kSoakThreads}}, {"pinned bytes", {getPinnedStats().bytes, 0}},
        {"GPU bytes", {total - available, 16 * kMiB}}};
    // A sanitizer has its own heap, and keeps freed memory.
    if (!kIsSanitized)
    {
        malloc_trim(0);
        std::size_t mapped{};
        std::size_t resident{};
        std::ifstream{"/proc/self/statm"} >> mapped >> resident;
        auto const page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
        auto const heap = mallinfo2();
        // Driver 580 keeps 200 bytes from a graph's launch for good. Half of the graphs come after the first half.
        auto const keptByDriver = onStandIn() ? 0 : graphs / 2 * 256;
        gauges.insert({{"address space", {mapped * page, 512 * kMiB}}, {"resident bytes", {resident * page, 64 * kMiB}},
            {"heap bytes", {heap.uordblks + heap.hblkhd, kMiB + keptByDriver}}});
    }
    if (onStandIn())
    {
        auto const live = liveObjects();
        gauges.insert({{"streams", {live.streams, kSoakThreads}}, {"events", {live.events, 64}},
            {"reservations", {live.reservations, 4}}, {"mappings", {live.mappings, 0}},
            {"user objects", {live.userObjects, 2}}});
    }
    return gauges;
}

Worker::Counts runRound(unsigned seed, int steps, std::string const& checkpoint)
{
    std::vector<std::future<Worker::Counts>> threads(kSoakThreads);
    for (int index = 0; index < kSoakThreads; ++index)
    {
        threads[index] = std::async(std::launch::async,
            [=]
            {
                common::setDevice(0);
                Worker worker{index, seed * kSoakThreads + index, checkpoint};
                for (int step = 0; step < steps; ++step)
                {
                    worker.runStep();
                }
                return worker.finish();
            });
    }
    Worker::Counts all;
    for (auto& thread : threads)
    {
        for (auto const& [name, count] : thread.get())
        {
            all[name] += count;
        }
    }
    return all;
}

//! The exporter lets go of shared blocks on a thread of its own, and the driver tells of a graph's end on another.
testing::AssertionResult settles(DevicePool& pool)
{
    ModelPair::dropPrivatePools();
    for (int attempt = 0; attempt < 500 && !trimsToNothing(pool); ++attempt)
    {
        std::this_thread::sleep_for(std::chrono::milliseconds{10});
    }
    trimPinned();
    // An idle stream of the stand-in keeps its thread for a moment.
    std::this_thread::sleep_for(std::chrono::milliseconds{onStandIn() ? 100 : 0});
    return trimsToNothing(pool);
}

void expectEachKindOfTurn(Worker::Counts& counts)
{
    for (auto const& change : ModelPair::kChanges)
    {
        EXPECT_GT(counts[change.name], 0) << change.name;
    }
    // A sanitizer's few turns may all miss their faults.
    if (!kIsSanitized)
    {
        EXPECT_EQ(counts[ModelPair::kInjectedFault] > 0, onStandIn());
    }
}

TEST(Soak, LosesNoByteAndGrowsInNothing)
{
    auto const seed = settingOr("TENSORHOLD_SOAK_SEED", 1);
    auto const end = std::chrono::steady_clock::now() + std::chrono::seconds{settingOr("TENSORHOLD_SOAK_SECONDS", 0)};
    ScratchFolder const folder;
    Worker::writeCheckpoint(folder.path("model.safetensors"));
    auto& pool = DevicePool::forDevice(0);
    pool.setLimit(Worker::kLimit);
    for (int index = 0; index < kSoakThreads; ++index)
    {
        Worker{index, seed, {}}.getModels().reserveAddresses();
    }

    Worker::Counts counts;
    // Values alone, since what is kept here shows in the heap's gauge.
    std::map<std::string, std::vector<std::size_t>> history;
    std::map<std::string, Gauge> gauges;
    unsigned rounds = 0;
    for (; rounds < kLeastRounds || std::chrono::steady_clock::now() < end; ++rounds)
    {
        SCOPED_TRACE("round " + std::to_string(rounds));
        alarm(kHangSeconds);
        auto const roundSeed = (seed << 16U) + rounds;
        for (auto const& [name, count] : runRound(roundSeed, kIsSanitized ? 20 : 60, folder.path("model.safetensors")))
        {
            counts[name] += count;
        }
        ASSERT_TRUE(settles(pool));
        gauges = readGauges(counts["capture"] + counts["written by a graph"] + counts[kStreamedByAGraph]);
        for (auto const& [name, gauge] : gauges)
        {
            history[name].push_back(gauge.value);
        }
    }
    alarm(0);
    EXPECT_LE(pool.getStats().peakReservedBytes, Worker::kLimit);

    std::cout << rounds << " rounds from seed " << seed << '\n';
    for (auto const& [name, count] : counts)
    {
        std::cout << "  " << name << ": " << count << '\n';
    }
    for (auto const& step : Worker::kSteps)
    {
        EXPECT_EQ(counts[step.name] == 0, step.isLeftOut()) << step.name;
        if (std::string_view{step.name} == "sleep")
        {
            EXPECT_EQ(counts[Worker::kWokeWithContents] == 0, step.isLeftOut());
        }
        if (std::string_view{step.name} == "swap" && !step.isLeftOut())
        {
            expectEachKindOfTurn(counts);
        }
    }
    EXPECT_GT(counts["out of memory"], 0) << "the limit is not tight";

    for (auto const& [name, last] : gauges)
    {
        std::span const values{history.at(name)};
        auto const before = std::ranges::max(values.first(rounds / 2));
        std::cout << "  " << name << ": at most " << before << " in the first half, " << last.value << " at the end (";
        // Tells a step from a slope.
        for (std::size_t tenth = 0; tenth < 10; ++tenth)
        {
            std::cout << values[rounds * tenth / 10] << (tenth < 9 ? " " : " by tenths)\n");
        }
        EXPECT_LE(last.value, before + last.slack) << name;
    }
}

} // namespace
} // namespace tensorhold::test
