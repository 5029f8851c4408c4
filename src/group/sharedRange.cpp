#include "group/sharedRange.h"

#include "core/range.h"
#include "group/runNow.h"
#include "lifetime/releases.h"
#include "lifetime/useLog.h"
#include "memory/pool/access.h"
#include "memory/runtime/peerRanges.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/core/byteSize.h"

#include <bit>
#include <thread>

namespace tensorhold::detail::sharing
{
namespace
{

//! True if a retry is worth it. Shared pages lie outside the process's pool, so its idle pages are given back too.
bool makeRoom(int device, std::optional<Clock::time_point> deadline)
{
    // Making room waits for queued work without a time limit, so we first see that the work ends in time.
    if (device >= 0 && deadline && awaitDevice(device, *deadline) == DeviceWork::kSTILL_RUNNING)
    {
        return false;
    }
    bool const hasMadeRoom = Pressure::makeRoom(shortageOn(device));
    if (device < 0 || !pool::hasProcessPool(device))
    {
        return hasMadeRoom;
    }
    DevicePool::forDevice(device).trim();
    return true;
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

DeviceWork awaitDevice(int device, Clock::time_point deadline)
{
    auto const fence = DeviceFences{}.of(device);
    if (!fence)
    {
        return DeviceWork::kUNKNOWN;
    }
    while (!fence->hasPassed())
    {
        if (Clock::now() > deadline)
        {
            return DeviceWork::kSTILL_RUNNING;
        }
        std::this_thread::sleep_for(std::chrono::microseconds{50});
    }
    return DeviceWork::kDONE;
}

std::unique_ptr<SharedRange> SharedRange::create(
    int device, std::size_t bytes, std::optional<Clock::time_point> deadline)
{
    auto const place = device >= 0 ? formatText("device {}", device) : "this machine";
    auto range = std::make_unique<SharedRange>(device, bytes);
    // A host page takes no memory before it is touched, so nothing else would refuse it.
    if (bytes > range->mSource->getCapacity())
    {
        fail<OutOfMemory>("{} bytes ({}) are more than {} has", bytes, formatByteSize(bytes), place);
    }
    for (bool isRetry = false; !range->mPage; isRetry = true)
    {
        try
        {
            range->mPage = range->mSource->create(bytes);
        }
        catch (OutOfMemory const& error)
        {
            if (isRetry || !makeRoom(device, deadline))
            {
                fail<OutOfMemory>("{} bytes ({}) on {}: {}", bytes, formatByteSize(bytes), place, error.what());
            }
        }
    }
    range->append(range->getPage(), bytes);
    if (device >= 0)
    {
        zeroNow(device, range->get()); // The page may hold what this process kept there before.
    }
    return range;
}

SharedRange::SharedRange(int device, std::size_t bytes, std::size_t alignment)
    : mDevice{device}
    , mSource{PageSource::forSharing(device, alignment)}
    , mRange{static_cast<std::byte*>(toPointer(mSource->reserve(bytes))), bytes}
{
    if (device >= 0)
    {
        forgetUses(mRange.data(), bytes);
    }
}

SharedRange::~SharedRange()
{
    if (mDevice >= 0)
    {
        if (isDriverClosed())
        {
            return;
        }
        removePeerRange(mRange);
    }
    for (auto const mapping : mMappings)
    {
        logFailure([&] { mSource->unmap(toAddress(mapping.data()), mapping.size()); });
    }
    if (mPage)
    {
        logFailure([this] { mSource->release(getPage(), mRange.size()); });
    }
    logFailure([this] { mSource->unreserve(toAddress(mRange.data()), mRange.size()); });
}

void SharedRange::append(Descriptor page, std::size_t bytes)
{
    if (mDevice >= 0)
    {
        addPeerRange(mRange, mDevice);
    }
    auto const handle = mSource->importPage(std::move(page), bytes);
    // The mapping keeps the page.
    std::shared_ptr<void> const released{nullptr, [&](void*) { logFailure([&] { mSource->release(handle, bytes); }); }};
    append(handle, bytes);
}

void SharedRange::append(PageHandle page, std::size_t bytes)
{
    auto const rest = mRange.subspan(mFilled);
    if (bytes == 0 || bytes > rest.size())
    {
        fail("a page of {} bytes does not fit in the {} that are left", bytes, rest.size());
    }
    mSource->map(toAddress(rest.data()), bytes, page);
    mMappings.push_back(rest.first(bytes));
    mFilled += bytes;
    if (mFilled == mRange.size())
    {
        mSource->grantAccess(toAddress(mRange.data()), mFilled);
    }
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
    auto work = DeviceWork::kUNKNOWN;
    if (timeout)
    {
        logFailure([&] { work = awaitDevice(device, Clock::now() + *timeout); });
    }
    if (work == DeviceWork::kSTILL_RUNNING)
    {
        logMessage(LogLevel::kERROR,
            formatText("a group's memory is left allocated, since device {} is still busy after {} ms", device,
                timeout->count()));
        static auto& leaked = *new std::atomic<void*>;
        leaked = new std::pair{std::move(owner), leaked.load()};
        return;
    }
    if (work == DeviceWork::kUNKNOWN)
    {
        uses.add(UseSet::ofDevice(device));
    }
    releaseAfter(std::move(uses), [kept = std::move(owner)] {});
}

} // namespace tensorhold::detail::sharing
