// Allocation among four ranks, and local access to shared memory. README.md has the method.

#include "support/results.h"
#include "tensorhold/tensorhold.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>

namespace tensorhold::bench
{
namespace
{

using Clock = std::chrono::steady_clock;

constexpr int kRanks = 4;
constexpr int kRounds = 9;

//! Memory that all ranks share, since it is mapped before they are forked.
struct Board
{
    std::atomic<int> arrivals;
    std::array<std::array<std::byte, 4 * kKiB>, kRanks> slots;

    void meet()
    {
        auto const round = arrivals++ / kRanks;
        for (auto const start = Clock::now(); arrivals < (round + 1) * kRanks; std::this_thread::yield())
        {
            if (Clock::now() - start > std::chrono::seconds{60})
            {
                throw Error{"a rank of the benchmark did not come"};
            }
        }
    }

    void allGather(int rank, std::span<std::byte const> mine, std::span<std::byte> all)
    {
        std::ranges::copy(mine, slots[rank].begin());
        meet();
        for (int other = 0; other < kRanks; ++other)
        {
            std::copy_n(slots[other].begin(), mine.size(), &all[other * mine.size()]);
        }
        meet();
    }
};

struct Rank
{
    int index;
    Board& board;
    MemoryType memory;

    [[nodiscard]] Group join() const
    {
        return {index, kRanks, [this](auto mine, auto all, auto /*timeout*/) { board.allGather(index, mine, all); },
            {.memory = memory}};
    }

    //! Starts `action` on all ranks together, and returns the time of the slowest.
    template <typename Action>
    [[nodiscard]] double millisecondsOf(Action const& action) const
    {
        board.meet();
        auto const start = Clock::now();
        action();
        std::array const own{std::chrono::duration<double, std::milli>{Clock::now() - start}.count()};
        std::array<double, kRanks> all{};
        board.allGather(index, std::as_bytes(std::span{own}), std::as_writable_bytes(std::span{all}));
        return std::ranges::max(all);
    }
};

void measureAllocation(Rank const& rank)
{
    std::vector<double> firsts;
    std::vector<double> laters;
    for (int round = 0; round < kRounds; ++round)
    {
        auto const group = rank.join();
        std::vector<MulticastBuffer> buffers;
        auto const allocate = [&](std::size_t bytes) {
            return rank.millisecondsOf(
                [&] { buffers.emplace_back(bytes, DataType::kUINT8, group.getDomain(), group); });
        };
        firsts.push_back(allocate(64 * kMiB));
        for (int later = 0; later < 16; ++later)
        {
            laters.push_back(allocate(4 * kMiB));
        }
        buffers.clear();
        group.close();
    }
    if (rank.index == 0)
    {
        reportSamples("Milliseconds to allocate among four ranks", "A group's first tensor, of 64 MiB", kOurs, firsts);
        reportSamples("Milliseconds to allocate among four ranks", "A later one in the same arena", kOurs, laters);
    }
}

//! In GB/s read plus written, for a kernel that converts the first two thirds of `buffer` into the rest.
double rateOn(IBuffer const& buffer, CudaStream const& stream)
{
    constexpr int kRepeats = 16;
    auto const count = static_cast<std::int64_t>(buffer.getSize() / 6);
    auto const source = TensorRef::of(buffer.data(), DataType::kFLOAT, {1, {count}});
    auto const destination = TensorRef::of(buffer.data(4 * count), DataType::kBF16, {1, {count}});
    auto const start = Clock::now();
    for (int repeat = 0; repeat < kRepeats; ++repeat)
    {
        copy(source, destination, stream, Conversion::kALLOWED);
    }
    stream.synchronize();
    return kRepeats * static_cast<double>(buffer.getSize())
        / std::chrono::duration<double, std::nano>{Clock::now() - start}.count();
}

void measureAccess(Rank const& rank)
{
    constexpr std::size_t kBytes = 1536 * kMiB;
    auto const group = rank.join();
    MulticastBuffer shared{kBytes, DataType::kUINT8, group.getDomain(), group};
    if (rank.index == 0)
    {
        CudaStream const stream;
        auto const ordinary = BufferManager::gpuSync(kBytes);
        std::vector<float> values(kBytes / sizeof(float));
        std::ranges::generate(values, [next = 1U]() mutable { return static_cast<float>((next *= 2654435761U) >> 8); });
        std::array<std::vector<double>, 2> rates;
        std::array<IBuffer*, 2> const buffers{&shared, ordinary.get()};
        for (auto* const buffer : buffers)
        {
            BufferManager const manager;
            manager.copy(values.data(), *buffer);
            manager.getStream().synchronize();
        }
        for (int round = 0; round < 2 * kRounds; ++round)
        {
            rates[round % 2].push_back(rateOn(*buffers[round % 2], stream));
        }
        reportFigure("Local access, GB/s", "f32 to bf16", kOurs, median(rates[0]));
        reportFigure("Local access, GB/s", "f32 to bf16", "cuMemAlloc", median(rates[1]));
    }
    group.close();
}

void run(int index, Board& board)
{
    auto const gpus = common::getDeviceCount();
    if (gpus > 0)
    {
        common::setDevice(index % gpus);
    }
    Rank const rank{index, board, gpus > 0 ? MemoryType::kGPU : MemoryType::kCPU};
    measureAllocation(rank);
    if (gpus > 0)
    {
        measureAccess(rank);
    }
}

} // namespace
} // namespace tensorhold::bench

int main()
{
    using namespace tensorhold::bench;
    auto* const board
        = new (mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Board{};
    for (int index = 0; index < kRanks; ++index)
    {
        if (fork() == 0)
        {
            auto status = EXIT_FAILURE;
            tensorhold::detail::logFailure(
                [&]
                {
                    run(index, *board);
                    status = EXIT_SUCCESS;
                });
            return status;
        }
    }
    bool allEndedWell = true;
    for (int status = 0; wait(&status) > 0;)
    {
        allEndedWell = allEndedWell && status == 0;
    }
    return allEndedWell ? EXIT_SUCCESS : EXIT_FAILURE;
}
