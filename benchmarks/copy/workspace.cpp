#include "workspace.h"

#include "data.h"

#include <cstdlib>

namespace tensorhold::bench
{
namespace
{

std::shared_ptr<CudaStream> makeStream()
{
    checkCuda(cudaSetDevice(0), "cudaSetDevice");
    return std::make_shared<CudaStream>();
}

Buffers allocateIn(BufferManager const& manager, MemoryType memory)
{
    return {manager.allocate(memory, Workspace::kBytes), manager.allocate(memory, Workspace::kBytes)};
}

//! Allocates as other libraries do, without the huge pages that BufferManager::cpu asks for.
IBuffer::SharedPtr allocatePageable()
{
    constexpr std::size_t kAlignment = 256;
    std::shared_ptr<void> const memory{std::aligned_alloc(kAlignment, Workspace::kBytes), std::free};
    return {IBuffer::wrap(memory.get(), DataType::kUINT8, Workspace::kBytes).release(),
        [memory](IBuffer* buffer) { delete buffer; }};
}

bool isOnGpu(IBuffer const& buffer)
{
    return buffer.getMemoryType() == MemoryType::kGPU;
}

void copyAndWait(void* destination, void const* source, std::size_t bytes, CudaStream const& stream)
{
    checkCuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream.get()), "cudaMemcpyAsync");
    stream.synchronize();
}

} // namespace

Workspace::Workspace()
    : stream{makeStream()}
    , manager{stream}
    , gpu{allocateIn(manager, MemoryType::kGPU)}
    , pinned{allocateIn(manager, MemoryType::kPINNED)}
    , pageable{allocatePageable(), allocatePageable()}
    , plainGpu{BufferManager::gpuSync(kBytes), BufferManager::gpuSync(kBytes)}
    , mCudaHostMemory{allocateWithCudaHostAlloc(kBytes), cudaFreeHost}
{
    mCudaHost.source = mCudaHost.destination = IBuffer::wrap(mCudaHostMemory.get(), DataType::kUINT8, kBytes);
    for (auto const* const host : std::array<Buffers const*, 3>{&pinned, &pageable, &mCudaHost})
    {
        poison(*host->destination, kBytes);
        writeRandom(host->source->data(), kBytes);
    }
    for (auto const* const device : {&gpu, &plainGpu})
    {
        poison(*device->destination, kBytes);
        copyAndWait(device->source->data(), pinned.source->data(), kBytes, *stream);
    }
}

void Workspace::poison(IBuffer& destination, std::size_t bytes) const
{
    if (isOnGpu(destination))
    {
        checkCuda(cudaMemsetAsync(destination.data(), kPoison, bytes, stream->get()), "cudaMemsetAsync");
        stream->synchronize();
    }
    else
    {
        writePoison(destination.data(), bytes);
    }
}

void const* Workspace::read(IBuffer const& destination, std::size_t bytes) const
{
    if (!isOnGpu(destination))
    {
        return destination.data();
    }
    copyAndWait(pinned.destination->data(), destination.data(), bytes, *stream);
    return pinned.destination->data();
}

void Workspace::checkPlainCopy(Sampler const& copyOnce, IBuffer& destination, std::size_t bytes) const
{
    constexpr std::size_t kWidth = 8;
    poison(destination, bytes);
    copyOnce();
    checkElements(read(destination, bytes), bytes / kWidth, kWidth,
        [&](std::size_t index) { return elementAt(pinned.source->data(), index, kWidth); });
}

PinnedRates Workspace::getPinnedRates(Direction direction)
{
    auto& rates = mPinnedRates[direction];
    if (!rates)
    {
        auto const samples = interleave({pinnedCopy(direction, true), pinnedCopy(direction, false)}, 7);
        rates = {rateOf(kBytes, median(samples[0])), rateOf(kBytes, median(samples[1]))};
    }
    return *rates;
}

Sampler Workspace::pinnedReference(Direction direction)
{
    auto const rates = getPinnedRates(direction);
    return pinnedCopy(direction, rates.cudaHostAlloc > rates.tensorhold);
}

void Workspace::memcpyAsync(Buffers const& from, Buffers const& to, std::size_t bytes) const
{
    auto const kind = copyKindOf(*from.source, *to.destination);
    checkCuda(
        cudaMemcpyAsync(to.destination->data(), from.source->data(), bytes, kind, stream->get()), "cudaMemcpyAsync");
}

Sampler Workspace::pinnedCopy(Direction direction, bool withCudaHostAlloc) const
{
    auto const* from = withCudaHostAlloc ? &mCudaHost : &pinned;
    auto const* to = withCudaHostAlloc ? &plainGpu : &gpu;
    if (direction == kFROM_GPU)
    {
        std::swap(from, to);
    }
    return byWallClock(stream->get(), [this, from, to] { memcpyAsync(*from, *to, kBytes); });
}

TensorRef viewOf(IBuffer const& buffer, DataType type, std::initializer_list<std::size_t> extents)
{
    Shape shape{};
    std::int64_t count = 1;
    for (auto const extent : extents)
    {
        shape.d[shape.nbDims++] = static_cast<std::int64_t>(extent);
        count *= static_cast<std::int64_t>(extent);
    }
    return TensorRef::of(buffer).reinterpret(type).narrow(0, 0, count).reshape(shape);
}

cudaMemcpyKind copyKindOf(IBuffer const& source, IBuffer const& destination)
{
    if (!isOnGpu(source))
    {
        return cudaMemcpyHostToDevice;
    }
    return isOnGpu(destination) ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
}

void* allocateWithCudaHostAlloc(std::size_t bytes)
{
    void* memory = nullptr;
    checkCuda(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault), "cudaHostAlloc");
    return memory;
}

} // namespace tensorhold::bench
