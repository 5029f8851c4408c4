#include "core/fail.h"
#include "device/call.h"
#include "device/pageProperties.h"
#include "device/pageSource.h"
#include "tensorhold/core/byteSize.h"

#include <fcntl.h>

#include <algorithm>
#include <optional>
#include <vector>

namespace tensorhold
{
namespace
{

class CudaPageSource final : public PageSource
{
public:
    explicit CudaPageSource(int device, std::size_t alignment = 0)
        : mDevice{device}
        , mAlignment{alignment}
        , mCanMap{hasAttribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device)}
        , mAccess{readWriteFor(device)}
    {
        check(driver().deviceTotalMem(&mCapacity, device), "cuDeviceTotalMem");
        if (!mCanMap)
        {
            return;
        }
        auto const properties = basicPageProperties(device);
        DeviceGuard const guard{device};
        std::size_t granularity{};
        check(driver().memGetAllocationGranularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
            "cuMemGetAllocationGranularity");
        mGranularity = std::max(mGranularity, granularity);
    }

    [[nodiscard]] bool canMap() const noexcept override
    {
        return mCanMap;
    }

    [[nodiscard]] std::size_t getGranularity() const noexcept override
    {
        return mGranularity;
    }

    [[nodiscard]] std::size_t getCapacity() const noexcept override
    {
        return mCapacity;
    }

    [[nodiscard]] std::size_t getAvailable() const override
    {
        std::size_t available{};
        std::size_t total{};
        call("cuMemGetInfo", driver().memGetInfo, &available, &total);
        return available;
    }

    std::uintptr_t reserve(std::size_t size) override
    {
        CUdeviceptr address{};
        auto const what = formatText("cuMemAddressReserve of {} bytes", size);
        call(what.c_str(), driver().memAddressReserve, &address, size, std::max(mGranularity, mAlignment), 0, 0);
        return address;
    }

    void unreserve(std::uintptr_t address, std::size_t size) override
    {
        call("cuMemAddressFree", driver().memAddressFree, address, size);
    }

    PageHandle create(std::size_t size) override
    {
        unsigned long long page{};
        if (mCanMap)
        {
            if (!mProperties)
            {
                mProperties = bestPageProperties(mDevice, mGranularity);
            }
            call("cuMemCreate", driver().memCreate, &page, size, &*mProperties, 0);
        }
        else
        {
            call("cuMemAlloc", driver().memAlloc, &page, size);
        }
        return page;
    }

    void release(PageHandle page, std::size_t /*size*/) override
    {
        call(mCanMap ? "cuMemRelease" : "cuMemFree", mCanMap ? driver().memRelease : driver().memFree, page);
    }

    void map(std::uintptr_t address, std::size_t size, PageHandle page) override
    {
        DeviceGuard const guard{mDevice};
        RelaxedCapture const relaxed;
        if (auto const result = driver().memMap(address, size, 0, page, 0); result != CUDA_SUCCESS)
        {
            throwDriverError(result, formatText("cuMemMap of {} bytes at {:#x}", size, address));
        }
    }

    void grantAccess(std::uintptr_t address, std::size_t size) override
    {
        call("cuMemSetAccess", driver().memSetAccess, address, size, mAccess.data(), mAccess.size());
    }

    void unmap(std::uintptr_t address, std::size_t size) override
    {
        call("cuMemUnmap", driver().memUnmap, address, size);
    }

    void addPeer(int peer) override
    {
        checkDevice(peer, "DevicePool::enablePeerAccess");
        if (std::ranges::any_of(mAccess, [peer](auto const& access) { return access.location.id == peer; }))
        {
            return;
        }
        if (!canReach(peer, mDevice))
        {
            fail("DevicePool::enablePeerAccess: device {} has no path to the memory of device {}", peer, mDevice);
        }
        // From here on the peer counts as in use, so that barriers hold its kernels back too.
        DeviceGuard const guard{peer};
        if (!mCanMap)
        {
            auto const result = driver().ctxEnablePeerAccess(primaryContext(mDevice), 0);
            check(result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result, "cuCtxEnablePeerAccess");
        }
        mAccess.push_back(readWriteFor(peer));
    }

    [[nodiscard]] Descriptor exportPage(PageHandle page) const override
    {
        int number = -1;
        call("cuMemExportToShareableHandle", driver().memExportToShareableHandle, &number, page, kHandleType, 0);
        fcntl(number, F_SETFD, FD_CLOEXEC);
        return Descriptor{number};
    }

private:
    PageHandle adopt(Descriptor exported, std::size_t /*size*/) override
    {
        CUmemGenericAllocationHandle page{};
        call("cuMemImportFromShareableHandle", driver().memImportFromShareableHandle, &page, toPointer(exported.get()),
            kHandleType);
        return page;
    }

    template <typename Function, typename... Args>
    void call(char const* name, Function function, Args... args) const
    {
        callOn(mDevice, name, function, args...);
    }

    static constexpr auto kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

    int mDevice;
    std::size_t mAlignment;
    bool mCanMap;
    std::vector<CUmemAccessDesc> mAccess;
    std::optional<CUmemAllocationProp> mProperties; //!< Found with the first page, since that takes memory.
    std::size_t mGranularity = 2 * kMiB;
    std::size_t mCapacity{};
};

} // namespace

std::unique_ptr<PageSource> PageSource::forDevice(int device)
{
    checkDevice(device, "DevicePool");
    return std::make_unique<CudaPageSource>(device);
}

std::unique_ptr<PageSource> PageSource::forSharing(int device, std::size_t alignment)
{
    if (device < 0)
    {
        return forSharedHost();
    }
    checkDevice(device, "sharing memory");
    auto source = std::make_unique<CudaPageSource>(device, alignment);
    if (!source->canMap() || !hasAttribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, device))
    {
        fail("device {} cannot share memory, since it has no virtual memory or cannot export it", device);
    }
    return source;
}

} // namespace tensorhold
