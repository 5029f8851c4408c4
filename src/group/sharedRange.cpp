#include "group/sharedRange.h"

#include "core/fail.h"
#include "device/memoryFile.h"
#include "group/runNow.h"
#include "lifetime/releases.h"
#include "lifetime/useLog.h"
#include "memory/pool/access.h"
#include "memory/runtime/peerRanges.h"
#include "tensorhold/core/byteSize.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <bit>
#include <thread>

namespace tensorhold::detail::sharing
{
namespace
{

constexpr auto kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

void checkArrived(Descriptor const& descriptor)
{
    if (!descriptor)
    {
        fail("a descriptor did not arrive, as happens at the limit on open files; raise `ulimit -n`");
    }
}

Descriptor createFile(std::size_t bytes)
{
    // The file is sparse, so nothing else would refuse it before it is touched.
    if (struct sysinfo host{}; sysinfo(&host) == 0 && bytes / host.mem_unit > host.totalram + host.totalswap)
    {
        fail<OutOfMemory>("{} bytes ({}) are more than this machine has", bytes, formatByteSize(bytes));
    }
    Descriptor file{memfd_create("tensorhold shared", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
    checkSystem(static_cast<bool>(file), "memfd_create", bytes);
    growMemoryFile(file.get(), bytes);
    // A peer that shrank the file would kill those who have it mapped.
    checkSystem(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0, "sealing", bytes);
    return file;
}

PageHandle createPage(int device, std::size_t bytes)
{
    auto const source = PageSource::forDevice(device);
    try
    {
        return source->create(bytes);
    }
    catch (OutOfMemory const& error)
    {
        if (!pool::hasProcessPool(device) || bytes > source->getCapacity())
        {
            fail<OutOfMemory>("{} bytes ({}) on device {}: {}", bytes, formatByteSize(bytes), device, error.what());
        }
    }
    DevicePool::forDevice(device).trim();
    return source->create(bytes);
}

} // namespace

Uuid getUuid(int device)
{
    CUuuid uuid{};
    check(driver().deviceGetUuid(&uuid, device), "cuDeviceGetUuid");
    return std::bit_cast<Uuid>(uuid);
}

std::optional<int> findDevice(Uuid const& gpu)
{
    static_cast<void>(driver());
    for (int device = 0; device < driverStatus().deviceCount; ++device)
    {
        if (getUuid(device) == gpu)
        {
            return device;
        }
    }
    return std::nullopt;
}

Descriptor exportHandle(int device, PageHandle handle)
{
    int number = -1;
    callOn(
        device, "cuMemExportToShareableHandle", driver().memExportToShareableHandle, &number, handle, kHandleType, 0);
    fcntl(number, F_SETFD, FD_CLOEXEC);
    return Descriptor{number};
}

PageHandle importHandle(int device, Descriptor const& descriptor)
{
    checkArrived(descriptor);
    CUmemGenericAllocationHandle handle{};
    callOn(device, "cuMemImportFromShareableHandle", driver().memImportFromShareableHandle, &handle,
        toPointer(descriptor.get()), kHandleType);
    return handle;
}

std::size_t SharedRange::getGranularity(int device)
{
    if (device < 0)
    {
        return static_cast<std::size_t>(getpagesize());
    }
    auto const source = PageSource::forDevice(device);
    if (!source->canMap() || !hasAttribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, device))
    {
        fail("device {} cannot share memory, since it has no virtual memory or cannot export it", device);
    }
    return source->getGranularity();
}

std::unique_ptr<SharedRange> SharedRange::create(int device, std::size_t bytes)
{
    if (device < 0)
    {
        auto file = createFile(bytes);
        auto range = std::make_unique<SharedRange>(device, bytes);
        range->append(file, bytes);
        range->mFile = std::move(file);
        return range;
    }
    auto range = std::make_unique<SharedRange>(device, bytes, getGranularity(device));
    range->mPage = createPage(device, bytes);
    range->append(*range->mPage, bytes);
    zeroNow(device, range->get()); // The page may hold what this process kept there before.
    return range;
}

SharedRange::SharedRange(int device, std::size_t bytes, std::size_t alignment)
    : mDevice{device}
{
    void* address{};
    if (device < 0)
    {
        address = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        checkSystem(address != MAP_FAILED, "reserving addresses: mmap", bytes);
    }
    else
    {
        releaseOverdue();
        CUdeviceptr reserved{};
        auto const what = formatText("cuMemAddressReserve of {} bytes", bytes);
        callOn(device, what.c_str(), driver().memAddressReserve, &reserved, bytes, alignment, 0, 0);
        address = toPointer(reserved);
        forgetUses(address, bytes);
    }
    mRange = {static_cast<std::byte*>(address), bytes};
}

SharedRange::~SharedRange()
{
    if (mDevice < 0)
    {
        munmap(mRange.data(), mRange.size());
        return;
    }
    cleanUp([this] { removePeerRange(mRange); });
    for (auto const mapping : mMappings)
    {
        cleanUp(
            [&] { callOn(mDevice, "cuMemUnmap", driver().memUnmap, toDevicePointer(mapping.data()), mapping.size()); });
    }
    if (mPage)
    {
        cleanUp([&] { callOn(mDevice, "cuMemRelease", driver().memRelease, *mPage); });
    }
    cleanUp(
        [&] {
            callOn(mDevice, "cuMemAddressFree", driver().memAddressFree, toDevicePointer(mRange.data()), mRange.size());
        });
}

std::byte* SharedRange::getNext(std::size_t bytes) const
{
    if (bytes == 0 || bytes > mRange.size() - mFilled)
    {
        fail("a page of {} bytes does not fit in the {} that are left", bytes, mRange.size() - mFilled);
    }
    return mRange.data() + mFilled;
}

void SharedRange::append(Descriptor const& page, std::size_t bytes)
{
    if (mDevice >= 0)
    {
        addPeerRange(mRange, mDevice);
        // The mapping keeps the page.
        auto const handle = importHandle(mDevice, page);
        std::shared_ptr<void> const released{
            nullptr, [&](void*) { cleanUp([&] { callOn(mDevice, "cuMemRelease", driver().memRelease, handle); }); }};
        append(handle, bytes);
        return;
    }
    checkArrived(page);

    struct stat file
    {
    };

    if (auto const seals = fcntl(page.get(), F_GET_SEALS); seals < 0 || (seals & F_SEAL_SHRINK) == 0
        || fstat(page.get(), &file) != 0 || static_cast<std::size_t>(file.st_size) != bytes)
    {
        fail("a descriptor is not that of a sealed memory file of {} bytes", bytes);
    }
    checkSystem(
        mmap(getNext(bytes), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, page.get(), 0) != MAP_FAILED,
        "mapping shared memory: mmap", bytes);
    mFilled += bytes;
}

void SharedRange::append(PageHandle page, std::size_t bytes)
{
    auto* const address = getNext(bytes);
    callOn(mDevice, "cuMemMap", driver().memMap, toDevicePointer(address), bytes, 0, page, 0);
    mMappings.emplace_back(address, bytes);
    mFilled += bytes;
    if (mFilled == mRange.size())
    {
        auto const access = readWriteFor(mDevice);
        callOn(mDevice, "cuMemSetAccess", driver().memSetAccess, toDevicePointer(mRange.data()), mFilled, &access, 1);
    }
}

Descriptor SharedRange::exportPage() const
{
    if (mDevice >= 0)
    {
        return exportHandle(mDevice, getPage());
    }
    Descriptor copy{fcntl(mFile.get(), F_DUPFD_CLOEXEC, 0)};
    checkSystem(static_cast<bool>(copy), "exporting memory", mRange.size());
    return copy;
}

void dropWhenIdle(std::shared_ptr<void const> owner, int device, std::span<std::span<std::byte> const> ranges,
    std::optional<std::chrono::milliseconds> timeout) noexcept
{
    if (device < 0 || isDriverClosed())
    {
        return;
    }
    UseSet uses;
    for (auto const range : ranges)
    {
        uses.add(takeUses(range.data(), range.size()));
    }
    auto all = UseSet::ofDevice(device);
    bool isStuck = false;
    logFailure(
        [&]
        {
            // During a capture there is no fence, and releaseAfter puts the release off.
            auto const start = std::chrono::steady_clock::now();
            while (timeout && !isStuck && !all.isOver() && !all.list().front().end.waitsForWholeDevice())
            {
                std::this_thread::sleep_for(std::chrono::microseconds{50});
                isStuck = std::chrono::steady_clock::now() - start > *timeout;
            }
        });
    if (isStuck)
    {
        logMessage(LogLevel::kERROR,
            formatText("a group's memory is left allocated, since device {} is still busy after {} ms", device,
                timeout->count()));
        static auto& leaked = *new std::atomic<void*>;
        leaked = new std::pair{std::move(owner), leaked.load()};
        return;
    }
    uses.add(all);
    releaseAfter(std::move(uses), [kept = std::move(owner)] {});
}

} // namespace tensorhold::detail::sharing
