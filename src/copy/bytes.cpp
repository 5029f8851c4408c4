#include "copy/bytes.h"

#include "copy/queuedWork.h"
#include "core/fail.h"
#include "device/capture.h"
#include "device/context.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/memory/pointerInfo.h"

#include <algorithm>
#include <cstring>

namespace tensorhold
{
namespace
{

//! Overlapping ranges are copied in pieces of at least this size, which is enough to hide the cost of each call.
constexpr std::size_t kLeastPiece = 8 * kMiB;

void queueCopy(CUdeviceptr source, CUdeviceptr destination, std::size_t bytes, CudaStream const& stream)
{
    if (auto const result = driver().memcpyAsync(destination, source, bytes, stream.get()); result != CUDA_SUCCESS)
    {
        throwDriverError(
            result, formatText("copying {} bytes from {} to {}", bytes, toPointer(source), toPointer(destination)));
    }
}

//! The driver's copy is undefined for ranges that overlap. So this goes piece by piece, starting at the end that
//! overwrites nothing unread, and through scratch memory if the ranges are closer than a piece.
void queueMove(CUdeviceptr source, CUdeviceptr destination, std::size_t bytes, CudaStream const& stream)
{
    std::size_t const distance = std::max(source, destination) - std::min(source, destination);
    if (distance >= bytes)
    {
        queueCopy(source, destination, bytes, stream);
        return;
    }

    auto const piece = std::min(bytes, std::max(distance, kLeastPiece));
    auto& pool = DevicePool::forDevice(stream.getDevice());
    auto const freeScratch = [&](void* block) { logFailure([&] { pool.free(block, stream); }); };
    std::unique_ptr<void, decltype(freeScratch)> const scratch{
        distance < piece ? pool.allocate(piece, stream) : nullptr, freeScratch};
    for (std::size_t done = 0; done < bytes; done += piece)
    {
        auto const size = std::min(piece, bytes - done);
        auto const offset = destination < source ? done : bytes - done - size;
        auto from = source + offset;
        if (scratch)
        {
            queueCopy(from, toDevicePointer(scratch.get()), size, stream);
            from = toDevicePointer(scratch.get());
        }
        queueCopy(from, destination + offset, size, stream);
    }
}

void waitBeforeHostAccess(CudaStream const* stream, char const* operation, std::size_t bytes)
{
    if (stream == nullptr)
    {
        return;
    }
    DeviceGuard const guard{stream->getDevice()};
    if (isCapturing(stream->get()))
    {
        fail("{} {} bytes of managed memory on the host must wait for the stream, which is capturing a graph",
            operation, bytes);
    }
    waitFor(*stream);
}

//! What the caller says of host memory may be wrong, and the driver goes by the truth.
bool isPageable(void const* address, MemoryType statedType)
{
    return statedType != MemoryType::kGPU && getPointerInfo(address).type == MemoryType::kCPU;
}

} // namespace

void copyBytes(void const* source, MemoryType sourceType, void* destination, MemoryType destinationType,
    std::size_t bytes, CudaStream const* stream)
{
    auto const takesPart = [=](MemoryType type) { return sourceType == type || destinationType == type; };
    if (bytes == 0 || source == destination)
    {
        return;
    }
    if (!takesPart(MemoryType::kGPU))
    {
        if (takesPart(MemoryType::kUVM))
        {
            waitBeforeHostAccess(stream, "copying", bytes);
        }
        std::memmove(destination, source, bytes);
        return;
    }

    DeviceGuard const guard{stream->getDevice()};
    auto const queue = [&] { queueMove(toDevicePointer(source), toDevicePointer(destination), bytes, *stream); };
    auto const fromPageable = isPageable(source, sourceType);
    auto const toPageable = isPageable(destination, destinationType);
    if (!fromPageable && !toPageable && !takesPart(MemoryType::kCPU))
    {
        queueUsing({source, destination}, *stream, queue);
        return;
    }

    if (isCapturing(stream->get()))
    {
        fail("copying {} bytes from {} to {} memory: a graph cannot capture a copy of pageable memory; use pinned",
            bytes, getMemoryTypeName(sourceType), getMemoryTypeName(destinationType));
    }
    RelaxedCapture const relaxed;
    if (fromPageable && !toPageable)
    {
        // The driver has read a pageable source by the time it returns, so the host need not wait.
        queueUsing({destination}, *stream, queue);
        return;
    }
    queue();
    waitFor(*stream);
}

void fillBytes(void* destination, MemoryType type, std::uint8_t value, std::size_t bytes, CudaStream const* stream)
{
    if (bytes == 0)
    {
        return;
    }
    if (type != MemoryType::kGPU)
    {
        if (type == MemoryType::kUVM)
        {
            waitBeforeHostAccess(stream, "filling", bytes);
        }
        std::memset(destination, value, bytes);
        return;
    }

    DeviceGuard const guard{stream->getDevice()};
    queueUsing({destination}, *stream,
        [&]
        {
            if (auto const result = driver().memsetD8Async(toDevicePointer(destination), value, bytes, stream->get());
                result != CUDA_SUCCESS)
            {
                throwDriverError(result, formatText("filling {} bytes at {}", bytes, destination));
            }
        });
}

} // namespace tensorhold
