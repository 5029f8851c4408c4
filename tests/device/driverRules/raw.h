#pragma once

#include "support/blockedStream.h"
#include "support/standIn.h"
#include "tensorhold/core/byteSize.h"

// The tests in this folder state the driver's rules through its own API. Passing on a GPU shows that the stand-in
// has them right. What is undefined on a GPU is in standInTest.cpp.

namespace tensorhold::test
{

using Bytes = std::vector<std::uint8_t>;

inline constexpr std::size_t kSome = 256;

[[nodiscard]] inline void* pointerTo(CUdeviceptr address) noexcept
{
    return reinterpret_cast<void*>(address);
}

//! kSome zeros on the current device. Declare it before any gate, since freeing it waits for every stream.
class DeviceBytes
{
public:
    DeviceBytes()
    {
        require(cuMemAlloc(&mAddress, kSome));
        require(cuMemsetD8(mAddress, 0, kSome));
        require(cuCtxSynchronize());
    }

    DeviceBytes(DeviceBytes const&) = delete;
    DeviceBytes& operator=(DeviceBytes const&) = delete;

    ~DeviceBytes()
    {
        EXPECT_EQ(cuMemFree(mAddress), CUDA_SUCCESS);
    }

    operator CUdeviceptr() const noexcept
    {
        return mAddress;
    }

    [[nodiscard]] Bytes read() const
    {
        return readDevice(pointerTo(mAddress), kSome);
    }

private:
    CUdeviceptr mAddress{};
};

//! Addresses for four pages. The test unmaps what it maps.
class Reservation
{
public:
    Reservation()
    {
        auto const properties = pagesOf(0);
        require(cuMemGetAllocationGranularity(&pageBytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
        require(cuMemAddressReserve(&mAddress, 4 * pageBytes, 0, 0, 0));
    }

    Reservation(Reservation const&) = delete;
    Reservation& operator=(Reservation const&) = delete;

    ~Reservation()
    {
        EXPECT_EQ(cuMemAddressFree(mAddress, 4 * pageBytes), CUDA_SUCCESS);
    }

    [[nodiscard]] static CUmemAllocationProp pagesOf(int device)
    {
        CUmemAllocationProp properties{};
        properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
        return properties;
    }

    [[nodiscard]] CUdeviceptr operator[](std::size_t slot) const noexcept
    {
        return mAddress + slot * pageBytes;
    }

    [[nodiscard]] CUmemGenericAllocationHandle create(std::size_t pages = 1) const
    {
        auto const properties = pagesOf(0);
        CUmemGenericAllocationHandle handle{};
        require(cuMemCreate(&handle, pages * pageBytes, &properties, 0));
        return handle;
    }

    //! Maps a new handle and releases it.
    void mapNew(std::size_t slot, std::size_t pages = 1) const
    {
        auto const handle = create(pages);
        require(cuMemMap((*this)[slot], pages * pageBytes, 0, handle, 0));
        require(cuMemRelease(handle));
    }

    void grant(std::size_t slot, std::size_t pages, int device = 0) const
    {
        CUmemAccessDesc const access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        require(cuMemSetAccess((*this)[slot], pages * pageBytes, &access, 1));
    }

    void unmap(std::size_t slot, std::size_t pages) const
    {
        require(cuMemUnmap((*this)[slot], pages * pageBytes));
    }

    std::size_t pageBytes{};

private:
    CUdeviceptr mAddress{};
};

//! Expects a call to be refused, and the stand-in to hold it against the caller.
inline testing::AssertionResult isViolation(CUresult result)
{
    auto const violations = takeViolations().size();
    return testing::AssertionResult{result != CUDA_SUCCESS && violations == (onStandIn() ? 1 : 0)}
    << "result " << result << " with " << violations << " violations";
}

} // namespace tensorhold::test
