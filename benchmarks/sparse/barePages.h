#pragma once

#include "tensorhold/core/byteSize.h"
#include "tensorhold/device/cudaStream.h"

#include <cuda.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <vector>

// The driver is opened at run time, so that the program also starts on a machine without one.
#define DRIVER_NAME(function) #function
#define CALL_DRIVER(function, ...)                                                                                     \
    [&]                                                                                                                \
    {                                                                                                                  \
        static auto* const call                                                                                        \
            = reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), DRIVER_NAME(function))); \
        if (auto const result = call(__VA_ARGS__); result != CUDA_SUCCESS)                                             \
        {                                                                                                              \
            throw std::runtime_error{#function " gave error " + std::to_string(result)};                               \
        }                                                                                                              \
    }()

namespace tensorhold::bench
{

inline constexpr std::size_t kPage = 2 * kMiB;

//! Commits and decommits pages of device 0 with nothing but the driver's calls. Its addresses last until the exit.
class BarePages
{
public:
    explicit BarePages(std::size_t pages)
        : mHandles(pages)
    {
        CALL_DRIVER(cuMemAddressReserve, &mBase, pages * kPage, 0, 0, 0);
    }

    void commit(std::size_t page)
    {
        CUmemAllocationProp properties{};
        properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
        CUmemAccessDesc const access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        CALL_DRIVER(cuMemCreate, &mHandles[page], kPage, &properties, 0);
        CALL_DRIVER(cuMemMap, mBase + page * kPage, kPage, 0, mHandles[page], 0);
        CALL_DRIVER(cuMemSetAccess, mBase + page * kPage, kPage, &access, 1);
    }

    void zero(std::size_t page)
    {
        CALL_DRIVER(cuMemsetD8Async, mBase + page * kPage, 0, kPage, mStream.get());
        CALL_DRIVER(cuStreamSynchronize, mStream.get());
    }

    void decommit(std::size_t page)
    {
        CALL_DRIVER(cuMemUnmap, mBase + page * kPage, kPage);
        CALL_DRIVER(cuMemRelease, mHandles[page]);
    }

private:
    CUdeviceptr mBase{};
    std::vector<CUmemGenericAllocationHandle> mHandles;
    CudaStream mStream;
};

} // namespace tensorhold::bench
