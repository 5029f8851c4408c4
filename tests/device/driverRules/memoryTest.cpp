#include "device/driverRules/raw.h"

#include <array>

namespace tensorhold::test
{
namespace
{

//! The memory type, and whether it is managed.
std::pair<unsigned int, unsigned int> kindOf(CUdeviceptr address)
{
    std::pair kind{9U, 0U};
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED};
    std::array<void*, 2> values{&kind.first, &kind.second};
    require(cuPointerGetAttributes(2, attributes.data(), values.data(), address));
    return kind;
}

unsigned long long accessTo(CUdeviceptr address, int device = 0)
{
    CUmemLocation const location{CU_MEM_LOCATION_TYPE_DEVICE, device};
    unsigned long long flags = 0;
    require(cuMemGetAccess(&flags, &location, address));
    return flags;
}

cuuint64_t attributeOf(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t value = 0;
    require(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

TEST(DriverMemory, RunsOutAndRecovers)
{
    std::size_t total = 0;
    require(cuDeviceTotalMem(&total, 0));
    CUdeviceptr address{};
    EXPECT_EQ(cuMemAlloc(&address, total + kGiB), CUDA_ERROR_OUT_OF_MEMORY);
    auto const properties = Reservation::pagesOf(0);
    CUmemGenericAllocationHandle handle{};
    EXPECT_EQ(cuMemCreate(&handle, (total / kGiB + 2) * kGiB, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_EQ(cuMemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(DeviceBytes{}.read(), Bytes(kSome, 0));
}

TEST(DriverMemory, KnowsTheKindOfEachAddress)
{
    DeviceBytes const device;
    Bytes pageable(kMiB);
    void* pinned = nullptr;
    CUdeviceptr managed{};
    require(cuMemHostAlloc(&pinned, kSome, 0));
    require(cuMemAllocManaged(&managed, kSome, CU_MEM_ATTACH_GLOBAL));
    constexpr unsigned int kHost = CU_MEMORYTYPE_HOST;
    constexpr unsigned int kDevice = CU_MEMORYTYPE_DEVICE;
    EXPECT_EQ(kindOf(device + 1), std::pair(kDevice, 0U));
    EXPECT_EQ(kindOf(managed + 1), std::pair(kDevice, 1U));
    EXPECT_EQ(kindOf(devicePointer(pinned) + 1), std::pair(kHost, 0U));
    EXPECT_EQ(kindOf(devicePointer(pageable.data())), std::pair(0U, 0U));
    require(cuMemHostRegister(pageable.data(), kMiB, CU_MEMHOSTREGISTER_PORTABLE));
    EXPECT_EQ(kindOf(devicePointer(pageable.data())), std::pair(kHost, 0U));
    EXPECT_EQ(cuMemHostRegister(pageable.data(), kMiB, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    require(cuMemHostUnregister(pageable.data()));
    require(cuMemFree(managed));
    require(cuMemFreeHost(pinned));
}

TEST(DriverMemory, AFreeWaitsForEveryStream)
{
    CUdeviceptr address{};
    require(cuMemAlloc(&address, 4 * kMiB));
    BlockedStream busy;
    busy.releaseAfter();
    require(cuMemFree(address));
    EXPECT_TRUE(busy.isReleased());
}

TEST(DriverCopies, APageableSourceIsConsumedAndAPageableDestinationCompleteOnReturn)
{
    DeviceBytes const device;
    Bytes host(kSome, 1);
    BlockedStream busy;
    busy.releaseAfter();
    require(cuMemcpyAsync(device, devicePointer(host.data()), kSome, busy.get()));
    host.assign(kSome, 2);
    require(cuMemcpyAsync(devicePointer(host.data()), device, kSome, busy.get()));
    EXPECT_EQ(host, Bytes(kSome, 1));
}

TEST(DriverCopies, APinnedSourceIsReadWhenTheCopyRuns)
{
    DeviceBytes const device;
    void* memory = nullptr;
    require(cuMemHostAlloc(&memory, kSome, 0));
    auto* const pinned = static_cast<std::uint8_t*>(memory);
    {
        BlockedStream const busy;
        std::fill_n(pinned, kSome, 1);
        require(cuMemcpyAsync(device, devicePointer(pinned), kSome, busy.get()));
        std::fill_n(pinned, kSome, 2);
    }
    EXPECT_EQ(device.read(), Bytes(kSome, 2));
    require(cuMemFreeHost(memory));
}

TEST(DriverVirtualMemory, APageMappedTwiceIsOneMemoryAndOutlivesItsHandle)
{
    Reservation const range;
    auto const handle = range.create();
    require(cuMemMap(range[0], range.pageBytes, 0, handle, 0));
    require(cuMemMap(range[1], range.pageBytes, 0, handle, 0));
    require(cuMemRelease(handle));
    range.grant(0, 2);
    require(cuMemsetD8(range[0], 7, kSome));
    require(cuCtxSynchronize());
    range.unmap(0, 1);
    EXPECT_EQ(readDevice(pointerTo(range[1]), kSome), Bytes(kSome, 7));
    range.unmap(1, 1);
}

TEST(DriverVirtualMemory, OneCallMayCoverARunOfMappings)
{
    Reservation const range;
    range.mapNew(0);
    range.mapNew(1, 2);
    EXPECT_EQ(accessTo(range[1]), CU_MEM_ACCESS_FLAGS_PROT_NONE);
    range.grant(0, 3);
    EXPECT_EQ(accessTo(range[1]), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    require(cuMemsetD8(range[1] - kSome, 5, 2 * kSome));
    require(cuCtxSynchronize());
    EXPECT_EQ(readDevice(pointerTo(range[1] - kSome), 2 * kSome), Bytes(2 * kSome, 5));
    range.unmap(0, 3);
    range.mapNew(1);
    EXPECT_EQ(accessTo(range[1]), CU_MEM_ACCESS_FLAGS_PROT_NONE);
    range.unmap(1, 1);
}

TEST(DriverVirtualMemory, RefusesWhatIsNotAWholePageOnFreeAddresses)
{
    Reservation const range;
    auto const properties = Reservation::pagesOf(0);
    CUmemGenericAllocationHandle handle{};
    EXPECT_TRUE(isViolation(cuMemCreate(&handle, range.pageBytes / 2, &properties, 0)));
    handle = range.create(2);
    EXPECT_TRUE(isViolation(cuMemMap(range[0], range.pageBytes, range.pageBytes, handle, 0)));
    range.mapNew(0, 2);
    EXPECT_TRUE(isViolation(cuMemMap(range[0], 2 * range.pageBytes, 0, handle, 0)));
    EXPECT_TRUE(isViolation(cuMemUnmap(range[0], range.pageBytes)));
    range.unmap(0, 2);
    require(cuMemRelease(handle));
}

TEST(DriverVirtualMemory, UnmappingDoesNotWaitForStreams)
{
    Reservation const range;
    BlockedStream const busy;
    range.mapNew(0);
    range.grant(0, 1);
    range.unmap(0, 1);
    EXPECT_FALSE(busy.isReleased());
}

TEST(DriverMemoryPools, KeepFreedMemoryUpToTheirThresholdUntilTrimmed)
{
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    CUmemoryPool pool{};
    require(cuMemPoolCreate(&pool, &properties));
    CudaStream const stream;
    for (cuuint64_t threshold : {cuuint64_t{0}, ~cuuint64_t{0}})
    {
        require(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
        CUdeviceptr address{};
        require(cuMemAllocFromPoolAsync(&address, kMiB, pool, stream.get()));
        EXPECT_EQ(attributeOf(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), kMiB);
        require(cuMemFreeAsync(address, stream.get()));
        EXPECT_EQ(attributeOf(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
        require(cuStreamSynchronize(stream.get()));
        EXPECT_EQ(attributeOf(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) >= kMiB, threshold > 0);
    }
    require(cuMemPoolTrimTo(pool, 0));
    EXPECT_EQ(attributeOf(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
    require(cuMemPoolDestroy(pool));
}

} // namespace
} // namespace tensorhold::test
