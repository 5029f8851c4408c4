#pragma once

#include "copy/streamScope.h"
#include "device/capture.h"

#include <array>

namespace tensorhold
{

//! Transfers between pinned and GPU memory that the driver takes many at a time, which costs the host and the link far
//! less than a call for each. They run in any order, so none may depend on another.
class TransferBatch
{
public:
    [[nodiscard]] static bool worksOn(StreamScope const& scope) noexcept
    {
        return !scope.isCapturing() && !isLegacyStream(scope.get());
    }

    explicit TransferBatch(StreamScope const& scope) noexcept
        : mStream{scope.get()}
    {
    }

    //! It is queued by the next `flush`, or before.
    void add(void const* source, void* destination, std::size_t bytes)
    {
        mSources[mCount] = toDevicePointer(source);
        mDestinations[mCount] = toDevicePointer(destination);
        mSizes[mCount] = bytes;
        if (++mCount == kCapacity)
        {
            flush();
        }
    }

    void flush()
    {
        CUmemcpyAttributes attributes{};
        attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
        attributes.flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE;
        std::size_t firstWithThem = 0;
        if (auto const count = std::exchange(mCount, 0); count != 0)
        {
            check(driver().memcpyBatchAsync(mDestinations.data(), mSources.data(), mSizes.data(), count, &attributes,
                      &firstWithThem, 1, mStream),
                "cuMemcpyBatchAsync");
        }
    }

private:
    //! The link starts on these while the driver prepares the next.
    static constexpr std::size_t kCapacity = 256;

    CUstream mStream;
    std::size_t mCount{};
    std::array<CUdeviceptr, kCapacity> mSources{};
    std::array<CUdeviceptr, kCapacity> mDestinations{};
    std::array<std::size_t, kCapacity> mSizes{};
};

} // namespace tensorhold
