#include "standin/operand.h"
#include "standin/stream.h"

#include <algorithm>
#include <atomic>
#include <cstring>

using namespace tensorhold::standin;

namespace
{

//! A larger copy from pageable memory waits for its stream, as it may on the real driver.
constexpr std::size_t kLargestStagedCopy = std::size_t{64} << 10;

// Work keeps the lock while it touches memory, so that nothing is unmapped under it.

void copyBytes(void* destination, void const* source, std::size_t bytes)
{
    Observed const observed;
    std::memcpy(destination, source, bytes);
}

enum class Return
{
    kWHEN_QUEUED,
    kWHEN_DONE
};

void copy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream handle, Return when)
{
    currentDevice();
    auto const stream = streamOf(handle);
    if (bytes == 0)
    {
        return;
    }
    Operand const source{stream->device, from, bytes, Use::kCOPY_FROM};
    Operand const destination{stream->device, to, bytes, Use::kCOPY_TO};
    if (std::max(to, from) - std::min(to, from) < bytes)
    {
        violate(CUDA_ERROR_INVALID_VALUE, describeRange(to, bytes) + " overlap their source");
    }
    bool const captured = stream->captured.capture != nullptr;
    if (!captured && source.isPageable() && !destination.isHost() && bytes <= kLargestStagedCopy)
    {
        std::vector<std::byte> staged(bytes);
        copyBytes(staged.data(), toPointer(from), bytes);
        stream->submit(Work{[destination, staged](std::uint64_t queuedAt)
            { copyBytes(destination.checked(queuedAt), staged.data(), staged.size()); }});
    }
    else
    {
        stream->submit(Work{[=](std::uint64_t queuedAt)
            { copyBytes(destination.checked(queuedAt), source.checked(queuedAt), bytes); }});
        if (source.isPageable() || destination.isPageable() || (source.isHost() && destination.isHost()))
        {
            when = Return::kWHEN_DONE;
        }
    }
    if (!captured && when == Return::kWHEN_DONE)
    {
        await(stream->queue->end());
    }
}

template <typename Element>
void fill(CUdeviceptr address, Element value, std::size_t count, CUstream handle)
{
    currentDevice();
    auto const stream = streamOf(handle);
    need(address % sizeof(Element) == 0 && count <= SIZE_MAX / sizeof(Element));
    if (count == 0)
    {
        return;
    }
    Operand const target{stream->device, address, count * sizeof(Element), Use::kWRITE};
    stream->submit(Work{[=](std::uint64_t queuedAt)
        {
            auto* const first = static_cast<Element*>(target.checked(queuedAt));
            Observed const observed;
            std::fill(first, first + count, value);
        }});
}

void awaitValue(Operand const& word, cuuint32_t value, unsigned int comparison, std::uint64_t queuedAt)
{
    std::condition_variable never;
    while (!isShutDown())
    {
        std::atomic_ref const atomic{*static_cast<cuuint32_t*>(word.checked(queuedAt))};
        cuuint32_t now{};
        {
            Observed const observed;
            now = atomic.load(std::memory_order_acquire);
        }
        if (comparison == CU_STREAM_WAIT_VALUE_EQ ? now == value : static_cast<std::int32_t>(now - value) >= 0)
        {
            return;
        }
        waitFor(never, std::chrono::microseconds{200});
    }
}

} // namespace

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream)
{
    return call([&] { copy(to, from, bytes, stream, Return::kWHEN_QUEUED); });
}

CUresult cuMemcpyBatchAsync(CUdeviceptr* to, CUdeviceptr* from, std::size_t* sizes, std::size_t count,
    CUmemcpyAttributes* attributes, std::size_t* firstWithThem, std::size_t attributeCount, CUstream handle)
{
    return call(
        [&]
        {
            need(handle != nullptr && handle != CU_STREAM_LEGACY && count > 0);
            need(streamOf(handle)->captured.capture == nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            need(attributeCount == 1 && out(firstWithThem) == 0
                    && out(attributes).srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                CUDA_ERROR_NOT_SUPPORTED);
            // The driver promises no order, so this takes the least likely one.
            for (auto index = count; index-- > 0;)
            {
                copy(to[index], from[index], sizes[index], handle, Return::kWHEN_QUEUED);
            }
        });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, void const* from, std::size_t bytes, CUstream stream)
{
    return call([&] { copy(to, toAddress(from), bytes, stream, Return::kWHEN_QUEUED); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream)
{
    return call([&] { copy(toAddress(to), from, bytes, stream, Return::kWHEN_QUEUED); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream)
{
    return call([&] { copy(to, from, bytes, stream, Return::kWHEN_QUEUED); });
}

CUresult cuMemcpyPeerAsync(
    CUdeviceptr to, CUcontext toContext, CUdeviceptr from, CUcontext fromContext, std::size_t bytes, CUstream handle)
{
    return call(
        [&]
        {
            auto const stream = streamOf(handle);
            need(stream->captured.capture == nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            Operand const source{deviceOf(fromContext), from, bytes, Use::kREAD};
            Operand const destination{deviceOf(toContext), to, bytes, Use::kWRITE};
            stream->submit(Work{[=](std::uint64_t queuedAt)
                { copyBytes(destination.checked(queuedAt), source.checked(queuedAt), bytes); }});
        });
}

CUresult cuMemcpy2DAsync(CUDA_MEMCPY2D const* transfer, CUstream handle)
{
    return call(
        [&]
        {
            currentDevice();
            auto const stream = streamOf(handle);
            auto const rows = out(transfer);
            need(rows.srcMemoryType == CU_MEMORYTYPE_UNIFIED && rows.dstMemoryType == CU_MEMORYTYPE_UNIFIED
                    && (rows.srcXInBytes | rows.srcY | rows.dstXInBytes | rows.dstY) == 0 && rows.Height > 0,
                CUDA_ERROR_NOT_SUPPORTED);
            need(std::min(rows.srcPitch, rows.dstPitch) >= rows.WidthInBytes
                && std::max(rows.srcPitch, rows.dstPitch) <= INT32_MAX);
            auto const span = [&](std::size_t pitch) { return (rows.Height - 1) * pitch + rows.WidthInBytes; };
            Operand const source{stream->device, rows.srcDevice, span(rows.srcPitch), Use::kCOPY_FROM};
            Operand const destination{stream->device, rows.dstDevice, span(rows.dstPitch), Use::kCOPY_TO};
            need(!source.isPageable() && !destination.isPageable(), CUDA_ERROR_NOT_SUPPORTED);
            stream->submit(Work{[=](std::uint64_t queuedAt)
                {
                    auto const* const from = static_cast<std::byte const*>(source.checked(queuedAt));
                    auto* const to = static_cast<std::byte*>(destination.checked(queuedAt));
                    for (std::size_t row = 0; row < rows.Height; ++row)
                    {
                        copyBytes(to + row * rows.dstPitch, from + row * rows.srcPitch, rows.WidthInBytes);
                    }
                }});
        });
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes)
{
    return call([&] { copy(to, from, bytes, nullptr, Return::kWHEN_DONE); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, void const* from, std::size_t bytes)
{
    return call([&] { copy(to, toAddress(from), bytes, nullptr, Return::kWHEN_DONE); });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, std::size_t bytes)
{
    return call([&] { copy(toAddress(to), from, bytes, nullptr, Return::kWHEN_DONE); });
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, std::size_t count)
{
    return call([&] { fill(address, value, count, nullptr); });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, std::size_t count, CUstream stream)
{
    return call([&] { fill(address, value, count, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned int value, std::size_t count, CUstream stream)
{
    return call([&] { fill(address, value, count, stream); });
}

CUresult cuStreamWaitValue32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned int comparison)
{
    return call(
        [&]
        {
            need(comparison == CU_STREAM_WAIT_VALUE_EQ || comparison == CU_STREAM_WAIT_VALUE_GEQ,
                CUDA_ERROR_NOT_SUPPORTED);
            need(address % sizeof value == 0);
            auto const stream = streamOf(handle);
            Operand const word{stream->device, address, sizeof value, Use::kWRITE};
            stream->submit(Work{[=](std::uint64_t queuedAt) { awaitValue(word, value, comparison, queuedAt); }});
        });
}
