// Drivers that grant or refuse fabric handles and RDMA. A process finds that out once, so each case has its own.

#include "group/world.h"

namespace tensorhold::test
{
namespace
{

constexpr auto kDescriptorOnly = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr auto kWithFabric = static_cast<CUmemAllocationHandleType>(kDescriptorOnly | CU_MEM_HANDLE_TYPE_FABRIC);

//! Reads them as NCCL does.
CUmemAllocationProp pagePropertiesAt(void* address)
{
    CUmemGenericAllocationHandle page{};
    CUmemAllocationProp properties{};
    require(cuMemRetainAllocationHandle(&page, address));
    require(cuMemGetAllocationPropertiesFromHandle(&properties, page));
    require(cuMemRelease(page));
    return properties;
}

//! Pool, shareable and group memory all work, and have such pages.
void expectPages(Rank const& rank, CUmemAllocationHandleType handleTypes, std::optional<bool> hasRdma = std::nullopt)
{
    auto const group = rank.join();
    BufferManager const manager;
    auto const pooled = manager.gpu(kKiB);
    manager.getStream().synchronize();
    ShareableDeviceTensor shareable{ITensor::makeShape({kKiB}), kByte};
    MulticastBuffer ofGroup{kKiB, kByte, group.getDomain(), group};
    for (auto* const data : {pooled->data(), shareable.data(), ofGroup.data()})
    {
        writeBytes(data, 7, kKiB);
        EXPECT_EQ(readBytes(data, kKiB), Bytes(kKiB, 7));
        auto const properties = pagePropertiesAt(data);
        EXPECT_EQ(properties.requestedHandleTypes, handleTypes);
        if (hasRdma)
        {
            EXPECT_EQ(properties.allocFlags.gpuDirectRDMACapable != 0, *hasRdma);
        }
    }
    group.close();
}

TEST(PageProperties, IncludeFabricHandlesJustWhereTheDriverGrantsThem)
{
    runRanks(2,
        [](Rank const& rank)
        {
            setenv("TENSORHOLD_STANDIN_FABRIC", "1", 1);
            rank.takeGpu();
            CUmemAllocationProp const properties{CU_MEM_ALLOCATION_TYPE_PINNED, kWithFabric,
                {CU_MEM_LOCATION_TYPE_DEVICE, common::getDevice()}, nullptr, {}};
            CUmemGenericAllocationHandle page{};
            bool const isGranted = cuMemCreate(&page, 2 * kMiB, &properties, 0) == CUDA_SUCCESS;
            EXPECT_TRUE(isGranted || !onStandIn());
            expectPages(rank, isGranted ? kWithFabric : kDescriptorOnly);
        });
}

TEST(PageProperties, LeaveOutWhatIsAdvertisedButRefusedAndAreFoundOnce)
{
    SKIP_UNLESS_STAND_IN("it sets what the device refuses");
    for (auto const* const fabric : {"0", "2"})
    {
        for (std::string const rdma : {"0", "1", "2"})
        {
            SCOPED_TRACE(testing::Message{} << "fabric " << fabric << " and RDMA " << rdma);
            runRanks(2,
                [&](Rank const& rank)
                {
                    setenv("TENSORHOLD_STANDIN_FABRIC", fabric, 1);
                    setenv("TENSORHOLD_STANDIN_RDMA", rdma.c_str(), 1);
                    rank.takeGpu();
                    auto const before = liveObjects();
                    static_cast<void>(ShareableDeviceTensor{ITensor::makeShape({1}), kByte});
                    EXPECT_EQ(liveObjects().pages, before.pages);
                    EXPECT_EQ(liveObjects().reservations, before.reservations);

                    auto const creations = callCount("cuMemCreate");
                    DevicePool pool;
                    pool.free(pool.allocate(kKiB));
                    EXPECT_EQ(callCount("cuMemCreate") - creations, liveObjects().pages - before.pages);
                    expectPages(rank, kDescriptorOnly, rdma == "1");
                });
        }
    }
}

TEST(PageProperties, AreNotGivenUpBecauseTheDeviceIsFullOrFailsAltogether)
{
    SKIP_UNLESS_STAND_IN("it fails driver calls");
    runRanks(2,
        [](Rank const& rank)
        {
            setenv("TENSORHOLD_STANDIN_FABRIC", "1", 1);
            rank.takeGpu();
            auto const shape = ITensor::makeShape({1});
            {
                InjectedFault const full{1, "cuMemCreate", CUDA_ERROR_OUT_OF_MEMORY};
                EXPECT_THROW((ShareableDeviceTensor{shape, kByte}), OutOfMemory);
            }
            {
                setLogLevel(LogLevel::kOFF);
                InjectedFault stalled{1, "cuMemCreate", CUDA_ERROR_SYSTEM_NOT_READY};
                stalled.makeSticky();
                EXPECT_THROW_WITH((ShareableDeviceTensor{shape, kByte}), Error, "NOT_READY");
            }
            expectPages(rank, kWithFabric, true);
        });
}

} // namespace
} // namespace tensorhold::test
