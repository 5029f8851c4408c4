// The device header's fallbacks and barrier, run by the host.

#include "tensorhold/group/inKernel.h"
#include "group/world.h"

#include <csignal>
#include <thread>

namespace tensorhold::test
{
namespace
{

//! Rank r has `first` if r is 0, and else `other`.
template <typename T>
void expectSum(Group const& group, float first, float other, float sum)
{
    MulticastBuffer buffer{2 * sizeof(Packet<T>), DataType::kUINT8, group.getDomain(), group};
    auto const team = buffer.getTeamPointer<T>();
    auto* const own = team.peers[team.index];
    std::fill_n(own, 2 * Packet<T>::kCount, static_cast<T>(team.index == 0 ? first : other));
    group.barrier();
    if (team.index == 1)
    {
        storeToAll(team, 0, sumOfAll(team, 1));
    }
    group.barrier();
    EXPECT_EQ(static_cast<float>(own[0]), sum);
    EXPECT_EQ(static_cast<float>(own[Packet<T>::kCount - 1]), sum);
    EXPECT_EQ(static_cast<float>(own[Packet<T>::kCount]), team.index == 0 ? first : other);
}

TEST(InKernel, SumsEveryTypeWithoutRoundingOnTheWay)
{
    runRanks(5,
        [](Rank const& rank)
        {
            auto const group = rank.join(kOnHost);
            expectSum<float>(group, 0.5, 1, 4.5);
            expectSum<double>(group, 0.5, 1, 4.5);
            expectSum<__half>(group, 2048, 1, 2052);
            expectSum<__nv_bfloat16>(group, 256, 1, 260);
            expectSum<__nv_fp8_e4m3>(group, 16, 1, 20);
            expectSum<__nv_fp8_e5m2>(group, 8, 1, 12);
            expectSum<std::int32_t>(group, -9, 1, -5);
            expectSum<std::int64_t>(group, -9, 1, -5);
            expectSum<std::uint64_t>(group, 9, 1, 13);
        });
}

//! Each round is seen whole by all, on two channels in turn.
void countInRounds(TeamPointer<std::int64_t> const& counts, BarrierRef const& barrier)
{
    for (int round = 1; round <= 200; ++round)
    {
        addToAll(counts, 0, std::int64_t{1});
        ASSERT_TRUE(arriveAndWait(barrier, 1));
        ASSERT_EQ(counts.peers[counts.index][0], round * counts.size);
        ASSERT_TRUE(arriveAndWait(barrier, round % 2));
    }
}

TEST(InKernel, TheBarrierOrdersRanksAcrossAWrapOfItsEpoch)
{
    runRanks(3,
        [](Rank const& rank)
        {
            auto const group = rank.join(kOnHost);
            MulticastBuffer const counts{1, DataType::kINT64, group.getDomain(), group};
            DeviceBarrier const barrier{group.getDomain(), 2, group};
            std::fill_n(barrier.getRef().words.peers[rank.index], 2 * BarrierRef::kChannelWords, UINT32_MAX - 50);
            barrier.getRef().words.peers[rank.index][BarrierRef::kFailedWord] = 0;
            group.barrier();
            countInRounds(counts.getTeamPointer<std::int64_t>(), barrier.getRef());
            barrier.check();
        });
}

//! Threads use one address for each word, so ThreadSanitizer can judge the order.
TEST(InKernel, TheBarrierOrdersThreads)
{
    runRanks(1,
        [](Rank const& /*rank*/)
        {
            std::array<std::array<std::uint32_t, 2 * BarrierRef::kChannelWords>, 2> words{};
            std::array<std::int64_t, 2> counts{};
            std::uint32_t status = 0;
            auto const work = [&](int index)
            {
                countInRounds({{&counts[0], &counts[1]}, {}, index, 2, false},
                    {{{words[0].data(), words[1].data()}, {}, index, 2, false}, &status, 20'000'000'000, 2});
            };
            std::array const threads{std::jthread{work, 0}, std::jthread{work, 1}};
        });
}

TEST(InKernel, ABarrierStartsClearInMemoryThatWasUsed)
{
    runRanks(2,
        [](Rank const& rank)
        {
            auto const group = rank.join();
            auto const* const used = [&]
            {
                MulticastBuffer whole{kArenaBytes, DataType::kUINT8, {0, 1}, group};
                writeBytes(whole.data(), 0x7F, kKiB);
                return whole.data();
            }();
            DeviceBarrier const barrier{{0, 1}, 8, group};
            EXPECT_EQ(barrier.getRef().words.peers[rank.index], used);
            EXPECT_EQ(readBytes(used, kKiB), Bytes(kKiB, 0));
            EXPECT_EQ(getPointerInfo(barrier.getRef().status).type, MemoryType::kPINNED);
            EXPECT_THROW_WITH(DeviceBarrier({0, 1}, 0, group), Error, "1 to 65536 channels");
        });
}

TEST(InKernel, AFailedWaitNamesItsCauseAndBreaksTheGroup)
{
    runRanks(3,
        [](Rank const& rank)
        {
            for (int const channel : {0, 1})
            {
                auto const group = rank.join(kOnHost);
                DeviceBarrier const barrier{group.getDomain(), 1, group, 50ms};
                auto const* const cause = channel == 0 ? "rank 1 did not arrive within 50 ms" : "channel beyond the 1";
                if (rank.index == 0)
                {
                    EXPECT_FALSE(arriveAndWait(barrier.getRef(), channel));
                    EXPECT_THROW_WITH(barrier.check(), Error, cause);
                }
                EXPECT_THROW_WITH(group.barrier(), Error, cause);
                EXPECT_THROW_WITH(barrier.check(), Error, cause);
            }
        });
}

TEST(InKernel, ALateRankDoesNotPassTheEndOfWorkThatAPeerHasSkipped)
{
    runRanks(2,
        [](Rank const& rank)
        {
            for (int const exitChannel : {0, 1})
            {
                auto const group = rank.join(kOnHost);
                DeviceBarrier const barrier{group.getDomain(), 2, group, 50ms};
                if (rank.index == 0)
                {
                    EXPECT_FALSE(arriveAndWait(barrier.getRef()));
                    EXPECT_FALSE(arriveAndWait(barrier.getRef(), exitChannel));
                }
                rank.meet();
                if (rank.index == 1)
                {
                    EXPECT_TRUE(arriveAndWait(barrier.getRef()));
                    EXPECT_FALSE(arriveAndWait(barrier.getRef(), exitChannel));
                    EXPECT_THROW_WITH(barrier.check(), Error, "rank 0 did not arrive");
                }
                rank.meet();
            }
        });
}

TEST(InKernel, AWaitEndsWhenTheGroupLearnsOfADeath)
{
    World world{2,
        [](Rank const& rank)
        {
            auto const group = rank.join(kOnHost);
            DeviceBarrier const barrier{{0, 1}, 1, group, 1h};
            if (rank.index == 1)
            {
                std::raise(SIGKILL);
            }
            std::jthread const waiter{[&] { EXPECT_FALSE(arriveAndWait(barrier.getRef())); }};
            EXPECT_THROW_WITH(group.barrier(), Error, "rank 1");
        }};
    EXPECT_TRUE(world.endsWell(1));
}

} // namespace
} // namespace tensorhold::test
