// Placing tensors in arenas, with and without multicast.

#include "group/world.h"
#include "support/blockedStream.h"
#include "support/graph.h"
#include "support/internal.h"

#include <random>

namespace tensorhold::test
{
namespace
{

std::ptrdiff_t distance(void const* from, void const* to)
{
    return static_cast<std::byte const*>(to) - static_cast<std::byte const*>(from);
}

TEST(Multicast, EachRankReachesEveryOthersTensor)
{
    for (auto const memory : kBothMemories)
    {
        for (int const size : {2, memory == MemoryType::kCPU || onStandIn() ? 8 : 4})
        {
            runRanks(size,
                [memory](Rank const& rank)
                {
                    auto const group = rank.join({.memory = memory});
                    MulticastTensor tensor{ITensor::makeShape({rank.size, 100}), kByte, group.getDomain(), group};
                    EXPECT_EQ(
                        std::pair(tensor.getMemoryType(), tensor.getDevice()), std::pair(memory, group.getDevice()));
                    EXPECT_EQ(tensor.getPeers()[rank.index], tensor.data());
                    EXPECT_EQ(tensor.hasMulticast(), tensor.getMulticastProblem().empty());
                    EXPECT_TRUE(!onStandIn() || tensor.hasMulticast() == (memory == MemoryType::kGPU));
                    BufferManager const manager;
                    for (auto* const peer : tensor.getPeers())
                    {
                        auto const row = IBuffer::wrap(static_cast<std::uint8_t*>(peer) + 100 * rank.index, 100);
                        manager.setMem(*row, 1 + rank.index);
                        Bytes written(100);
                        manager.copy(*row, written.data());
                    }
                    group.barrier();
                    for (int row = 0; row < rank.size; ++row)
                    {
                        EXPECT_EQ(readBytes(tensor.data(100 * row), 100), Bytes(100, 1 + row));
                    }
                    group.close();
                });
        }
    }
}

TEST(Multicast, ManyTensorsShareOneObjectThatIsCheckedOnce)
{
    SKIP_UNLESS_STAND_IN("one GPU forms no team");
    runRanks(3,
        [](Rank const& rank)
        {
            auto const group = rank.join({.multicast = MulticastPolicy::kREQUIRE});
            std::vector<MulticastBuffer> buffers;
            for (int count = 0; count < 100; ++count)
            {
                auto const& last = buffers.emplace_back(5000, kByte, group.getDomain(), group);
                auto const offset = distance(buffers.front().data(), last.data());
                EXPECT_EQ(offset, count * 8192);
                EXPECT_EQ(distance(buffers.front().dataMC(), last.dataMC()), offset);
                EXPECT_EQ(distance(buffers.front().getPeers()[2], last.getPeers()[2]), offset);
            }
            EXPECT_EQ(callCount("cuMulticastBindMem"), 1U);
            EXPECT_TRUE(buffers.emplace_back(kArenaBytes + 1, kByte, group.getDomain(), group).hasMulticast());
            EXPECT_EQ(callCount("cuMulticastBindMem"), 2U);
            EXPECT_EQ(callCount("cuLaunchKernel"), 1U);
        });
}

TEST(Multicast, WithoutItTheReasonIsGivenOrTheAllocationFails)
{
    SKIP_UNLESS_STAND_IN("it varies the hardware");

    struct Case
    {
        char const* variable;
        char const* value;
        char const* reason;
    };

    for (auto const& each : {Case{"TENSORHOLD_STANDIN_MULTICAST", "0", "the GPU of rank 0 does not support"},
             Case{"TENSORHOLD_STANDIN_MULTICAST", "2", "a multicast reduction gave 1 and the peer path 7"},
             Case{"TENSORHOLD_STANDIN_DEVICES", "2", "rank 0 and rank 2 are on one GPU"}})
    {
        runRanks(3,
            [&](Rank const& rank)
            {
                setenv(each.variable, each.value, 1);
                auto const allocate = [&](MulticastPolicy mode) {
                    return MulticastBuffer{8, kByte, {0, 1, 2}, rank.join({.multicast = mode})};
                };
                EXPECT_THROW_WITH(allocate(MulticastPolicy::kREQUIRE), Error, each.reason);
                EXPECT_TRUE(containsAll(allocate(MulticastPolicy::kOFF).getMulticastProblem(), {"switched off"}));
                auto buffer = allocate(MulticastPolicy::kPREFER);
                EXPECT_TRUE(containsAll(buffer.getMulticastProblem(), {each.reason}));
                EXPECT_EQ(buffer.dataMC(), nullptr);
                EXPECT_EQ(liveObjects().bindings, 0U);
                writeBytes(buffer.data(), rank.index, 8);
                rank.meet();
                EXPECT_EQ(readBytes(buffer.getPeers()[2], 8), Bytes(8, 2));
            });
    }
}

TEST(Multicast, RanksOnOneGpuAgreeToFallBack)
{
    runRanks(2,
        [](Rank const& rank)
        {
            auto const group = rank.join({.device = 0});
            EXPECT_TRUE(group.sharesGpu());
            EXPECT_EQ(
                MulticastBuffer(8, kByte, {0, 1}, group).getMulticastProblem(), "rank 0 and rank 1 are on one GPU");
            auto const strict = rank.join({.device = 0, .multicast = MulticastPolicy::kREQUIRE});
            EXPECT_THROW_WITH(MulticastBuffer(8, kByte, {0, 1}, strict), Error, "requires multicast", "one GPU");
        });
}

TEST(Multicast, ARuinedContextIsNoReasonToFallBack)
{
    SKIP_UNLESS_STAND_IN("it fails driver calls");
    World world{2,
        [](Rank const& rank)
        {
            auto const group = rank.join();
            setLogLevel(LogLevel::kOFF);
            InjectedFault fault{static_cast<std::size_t>(rank.index), "cuMulticastBindMem", CUDA_ERROR_ILLEGAL_ADDRESS};
            fault.makeSticky();
            EXPECT_THROW_WITH(MulticastBuffer(8, kByte, {0, 1}, group), Error, "rank 1", "'fall back'");
        },
        false};
    EXPECT_TRUE(world.endsWell());
}

TEST(Multicast, MismatchedOrHugeRequestsFailOnAllRanksAndTheGroupGoesOn)
{
    for (auto const memory : kBothMemories)
    {
        runRanks(3,
            [memory](Rank const& rank)
            {
                auto const group = rank.join({.memory = memory});
                auto const allocate = [&](Shape const& shape, DataType type) {
                    return MulticastTensor{shape, type, {0, 1, 2}, group};
                };
                Shape const shape{2, {2, 3}};
                bool const isOdd = rank.index == 2;
                EXPECT_THROW_WITH(
                    allocate(isOdd ? Shape{2, {3, 2}} : shape, kByte), Error, "rank 0", "(2, 3)", "rank 2", "(3, 2)");
                EXPECT_THROW_WITH(allocate(shape, isOdd ? DataType::kINT8 : kByte), Error, "uint8", " int8");
                EXPECT_THROW_WITH(allocate({1, {1L << 42}}, kByte), OutOfMemory, "4398046511104");
                EXPECT_THROW_WITH(allocate({1, {INT64_MAX}}, kByte), OutOfMemory, "9223372036854775807");
                EXPECT_EQ(allocate(shape, kByte).getSize(), 6U);
            });
    }
}

TEST(Multicast, AFullGpuGivesUpIdlePagesAndThenTakesASmallerArena)
{
    SKIP_UNLESS_STAND_IN("it needs a small GPU");
    runRanks(2,
        [](Rank const& rank)
        {
            setenv("TENSORHOLD_STANDIN_MEMORY_MIB", rank.index == 1 ? "16" : "64", 1);
            auto const group = rank.join({.arenaBytes = 32 * kMiB});
            BufferManager{}.gpu(14 * kMiB).reset();
            EXPECT_TRUE(MulticastBuffer(8 * kMiB, kByte, {0, 1}, group).hasMulticast());
        });
}

TEST(Multicast, AFullGpuThatStaysBusyGivesEveryRankOutOfMemoryAndLeavesTheGroupWhole)
{
    SKIP_UNLESS_STAND_IN("it needs a small GPU");
    runRanks(2,
        [](Rank const& rank)
        {
            setenv("TENSORHOLD_STANDIN_MEMORY_MIB", rank.index == 1 ? "16" : "64", 1);
            auto const group = rank.join({.timeout = 4s, .arenaBytes = 4 * kMiB});
            auto const allocate = [&] { return MulticastBuffer(8 * kMiB, kByte, {0, 1}, group); };
            prepareGates();
            {
                BlockedStream const busy;
                BufferManager{busy.shared()}.gpu(14 * kMiB).reset();
                rank.meet();
                EXPECT_THROW_WITH(allocate(), OutOfMemory, "rank 1", "8388608");
            }
            EXPECT_NE(allocate().data(), nullptr);
        });
}

TEST(Multicast, ABlockIsReusedOnlyWhenEveryRankAndItsGpuAreDoneWithIt)
{
    runRanks(2,
        [](Rank const& rank)
        {
            auto const group = rank.join();
            prepareGates();
            std::vector<MulticastBuffer> kept;
            auto const allocate
                = [&] { return kept.emplace_back(kArenaBytes / 2, kByte, group.getDomain(), group).data(); };
            auto const* const first = allocate();
            if (rank.index == 0)
            {
                kept.clear();
            }
            EXPECT_NE(allocate(), first);
            // A new arena, so that none is made while a stream is held up.
            auto const* const second = allocate();
            allocate();
            MulticastBuffer const spacer{8, kByte, group.getDomain(), group};
            std::optional<BlockedStream> busy;
            if (rank.index == 1)
            {
                busy.emplace();
                kept.erase(kept.begin());
            }
            EXPECT_NE(allocate(), first);
            busy.reset();
            std::set<void const*> const later{allocate(), allocate(), allocate()};
            EXPECT_TRUE(later.contains(first));
            EXPECT_FALSE(later.contains(second));
        });
}

TEST(Multicast, AGraphKeepsABlockThatItCopies)
{
    runRanks(2,
        [](Rank const& rank)
        {
            auto const group = rank.join();
            BufferManager const manager;
            std::optional<MulticastBuffer> first{std::in_place, kKiB, kByte, group.getDomain(), group};
            auto const* const address = first->data();
            CapturedGraph graph{manager.getStream()};
            manager.setMem(*first, 5);
            graph.end();
            first.reset();
            EXPECT_NE(MulticastBuffer(kArenaBytes, kByte, group.getDomain(), group).data(), address);
            group.close();
            graph.launch(manager.getStream());
            manager.getStream().synchronize();
            EXPECT_EQ(readBytes(address, kKiB), Bytes(kKiB, 5));
            graph.reset();
        });
}

TEST(Multicast, ADestructorGivesUpOnAGpuThatStaysBusy)
{
    World world{2,
        [](Rank const& rank)
        {
            rank.takeGpu();
            prepareGates();
            rank.meet();
            std::optional<MulticastBuffer> buffer{std::in_place, 8, kByte, std::set{0, 1}, rank.join({.timeout = 2s})};
            auto* const address = buffer->data();
            BlockedStream busy;
            fillDevice(address, 9, 8, busy);
            testing::internal::CaptureStderr();
            buffer.reset();
            EXPECT_TRUE(containsAll(testing::internal::GetCapturedStderr(), {"left allocated", "2000 ms"}));
            busy.release();
            busy.stream().synchronize();
            EXPECT_EQ(readBytes(address, 8), Bytes(8, 9));
        }};
    EXPECT_TRUE(world.endsWell());
}

TEST(Multicast, RanksThatFreeAtDifferentTimesInSeveralTeamsKeepEveryByte)
{
    runRanks(4,
        [](Rank const& rank)
        {
            auto const group = rank.join({.memory = MemoryType::kCPU, .arenaBytes = 64 * kKiB});
            std::vector<std::set<int>> const teams{{0, 1, 2, 3}, {0, 2}, {1, 2, 3}};
            std::mt19937 common{1};
            std::mt19937 own(rank.index);
            std::vector<std::pair<MulticastBuffer, std::uint8_t>> live;
            for (int step = 0; step < 600; ++step)
            {
                auto const& team = teams[common() % teams.size()];
                auto const bytes = 1 + common() % (40 * kKiB);
                if (team.contains(rank.index))
                {
                    // Every rank writes every copy, so a block that one reuses too early spoils another's.
                    auto const& [buffer, byte] = live.emplace_back(MulticastBuffer{bytes, kByte, team, group}, step);
                    for (auto* const peer : buffer.getPeers())
                    {
                        writeBytes(peer, byte, bytes);
                    }
                }
                while (live.size() > own() % 12)
                {
                    auto const victim = live.begin() + static_cast<std::ptrdiff_t>(own() % live.size());
                    auto const size = victim->first.getSize();
                    ASSERT_EQ(readBytes(victim->first.data(), size), Bytes(size, victim->second)) << "step " << step;
                    live.erase(victim);
                }
            }
            EXPECT_LT(Holdings::now().sharedMappings, 70U);
            group.close();
        });
}

} // namespace
} // namespace tensorhold::test
