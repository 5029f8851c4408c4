// GPUs that are not peers, or have no atomics on each other's memory.

#include "group/world.h"
#include "tensorhold/group/inKernel.h"

namespace tensorhold::test
{
namespace
{

TEST(Links, RanksWithoutAPathAreNamedAndTheOthersGoOn)
{
    SKIP_UNLESS_STAND_IN("it sets which devices are peers");
    runRanks(4,
        [](Rank const& rank)
        {
            setenv("TENSORHOLD_STANDIN_ISLAND", "2", 1);
            auto const group = rank.join();
            auto const* const cause = "the GPU of rank 0 has no path to the memory of rank 2";
            EXPECT_THROW_WITH(MulticastBuffer(kKiB, kByte, group.getDomain(), group), Error, cause);
            EXPECT_THROW_WITH(DeviceBarrier(group.getDomain(), 1, group), Error, cause);

            MulticastBuffer near{kKiB, kByte, {rank.index, rank.index ^ 1}, group};
            writeBytes(near.getPeers()[1 - rank.index % 2], static_cast<std::uint8_t>(rank.index), kKiB);
            group.barrier();
            EXPECT_EQ(readBytes(near.data(), kKiB), Bytes(kKiB, static_cast<std::uint8_t>(rank.index ^ 1)));
            EXPECT_EQ(near.getAtomicsProblem(), "");
        });
}

TEST(Links, DevicesWithoutAPathCopyAndShareButRefuseDirectAccess)
{
    SKIP_UNLESS_STAND_IN("it sets which devices are peers");
    runRanks(2,
        [](Rank const& rank)
        {
            setenv("TENSORHOLD_STANDIN_ISLAND", "1", 1);
            rank.takeGpu();
            auto const own = std::make_shared<ShareableDeviceTensor>(ITensor::makeShape({kKiB}), kByte);
            writeBytes(own->data(), static_cast<std::uint8_t>(1 + rank.index), kKiB);
            auto const ticket = shareTensor(own);
            std::array const tickets{rank.broadcast(0, ticket), rank.broadcast(1, ticket)};
            auto const other = 1 - rank.index;
            auto const theirs = openShared(tickets[other]);
            EXPECT_EQ(theirs.ref.device, other);

            CudaStream const stream;
            ShareableDeviceTensor here{own->getShape(), kByte};
            for (auto const& source : {theirs.ref, theirs.ref.flip(0)})
            {
                writeBytes(here.data(), 0, kKiB);
                copy(source, TensorRef::of(here), stream);
                stream.synchronize();
                EXPECT_EQ(readBytes(here.data(), kKiB), Bytes(kKiB, static_cast<std::uint8_t>(1 + other)));
            }

            auto const cause = "device " + std::to_string(rank.index) + " has no path to the memory of device "
                + std::to_string(other);
            EXPECT_THROW_WITH(DevicePool::forDevice(other).enablePeerAccess(rank.index), Error, cause);

            CUmemAccessDesc const access{{CU_MEM_LOCATION_TYPE_DEVICE, other}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
            EXPECT_EQ(cuMemSetAccess(devicePointer(here.data()), 2 * kMiB, &access, 1), CUDA_ERROR_INVALID_DEVICE);
            rank.meet();
        });
}

TEST(Links, AddToAllIsRefusedJustBetweenGpusWithoutNativeAtomics)
{
    SKIP_UNLESS_STAND_IN("it takes atomics away, and the host plays the kernel");
    runRanks(3,
        [](Rank const& rank)
        {
            setenv("TENSORHOLD_STANDIN_PEER_ATOMICS", "0", 1);
            auto const group = rank.join({.device = rank.index == 2 ? 1 : 0, .multicast = MulticastPolicy::kOFF});
            MulticastBuffer const all{4, DataType::kINT32, group.getDomain(), group};
            EXPECT_EQ(all.getAtomicsProblem(), "the GPU of rank 0 has no native atomics on the memory of rank 2");
            auto const team = all.getTeamPointer<std::int32_t>();
            EXPECT_THROW_WITH(addToAll(team, 0, 1), Error, "native atomics");

            // The other operations only load and store.
            DeviceBarrier const barrier{group.getDomain(), 1, group};
            team.peers[team.index][0] += 1;
            ASSERT_TRUE(arriveAndWait(barrier.getRef()));
            EXPECT_EQ(sumOfAll(team, 0).values[0], 3);

            if (rank.index != 2)
            {
                MulticastBuffer const onOneGpu{1, DataType::kINT32, {0, 1}, group};
                EXPECT_EQ(onOneGpu.getAtomicsProblem(), "");
                addToAll(onOneGpu.getTeamPointer<std::int32_t>(), 0, 1);
                DeviceBarrier const bothAdded{{0, 1}, 1, group};
                EXPECT_EQ(*static_cast<std::int32_t const*>(onOneGpu.data()), 2);
            }
            group.barrier();
        });
}

TEST(Links, ARankThatDoesNotSeeAPeersGpuIsNotTakenToHaveAtomics)
{
    SKIP_UNLESS_STAND_IN("it hides a device from one rank");
    runRanks(2,
        [](Rank const& rank)
        {
            setenv("TENSORHOLD_STANDIN_DEVICES", rank.index == 0 ? "1" : "2", 1);
            auto const group = rank.join();
            MulticastBuffer const empty{kByte, group.getDomain(), group};
            EXPECT_TRUE(containsAll(empty.getAtomicsProblem(), {"rank 0 does not see the GPU of rank 1"}));
        });
}

} // namespace
} // namespace tensorhold::test
