#include "memory/residency/zeroer.h"

#include "device/barriers.h"
#include "device/context.h"
#include "memory/runtime/ownStream.h"

#include <chrono>
#include <cstring>
#include <set>

namespace tensorhold
{
namespace
{

// How long the host watches the zeros being written, which is enough unless kernels occupy the whole GPU.
constexpr std::chrono::microseconds kLaunchTime{40};
constexpr std::size_t kBytesPerMicrosecond = 2'000'000;

} // namespace

void Zeroer::zero(detail::pool::Commit& commit)
{
    if (mDevice < 0)
    {
        // The kernel gives new host pages as zeros.
        for (auto const range : commit.takenBack)
        {
            std::memset(toPointer(range.begin), 0, range.size());
        }
        return;
    }
    DeviceGuard const guard{mDevice};
    RelaxedCapture const relaxed;
    if (!mStream)
    {
        mStream.emplace(createUrgentStream(mDevice));
    }
    follow(commit.earlierUses);
    std::size_t bytes = 0;
    for (auto const range : commit.added)
    {
        check(driver().memsetD8Async(range.begin, 0, range.size(), mStream->get()), "commit: cuMemsetD8Async");
        bytes += range.size();
    }

    auto const deadline
        = std::chrono::steady_clock::now() + kLaunchTime + std::chrono::microseconds{bytes / kBytesPerMicrosecond};
    auto result = CUDA_ERROR_NOT_READY;
    while (result == CUDA_ERROR_NOT_READY && std::chrono::steady_clock::now() < deadline)
    {
        result = driver().streamQuery(mStream->get());
    }
    if (result != CUDA_ERROR_NOT_READY)
    {
        check(result, "commit: cuStreamQuery");
        return;
    }
    raiseBarrier(Fence::afterStream(mStream->get(), mDevice));
}

void Zeroer::follow(UseSet& earlierUses)
{
    DeviceFences deviceFences;
    Fences fences;
    earlierUses.listFences(deviceFences, fences);
    for (auto const& fence : fences)
    {
        fence->holdBack(mStream.value().get());
    }
    // During a capture some work can get no fence.
    std::set<int> unfencedDevices;
    for (auto const& use : earlierUses.list())
    {
        if (use.end.waitsForWholeDevice() || use.end.getUnfencedStream() != nullptr)
        {
            unfencedDevices.insert(use.end.getDevice());
        }
    }
    std::ranges::for_each(unfencedDevices, Fence::awaitDevice);
}

} // namespace tensorhold
