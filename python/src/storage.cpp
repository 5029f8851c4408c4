#include "gil.h"
#include "tensor.h"
#include "tensorhold/group/shareable.h"
#include "tensorhold/memory/allocators.h"
#include "tensorhold/memory/devicePool.h"

namespace tensorhold::python
{
namespace
{

template <typename Allocator>
std::shared_ptr<void> allocateWith(std::size_t bytes)
{
    return {Allocator{}.allocate(bytes),
        [bytes](void* block)
        {
            // All but pageable memory waits for the GPU, whose work may need a Python thread.
            std::optional<Unlocked> unlocked;
            if constexpr (!std::is_same_v<Allocator, HostAllocator>)
            {
                unlocked.emplace();
            }
            detail::logFailure([&] { Allocator{}.deallocate(block, bytes); });
        }};
}

std::shared_ptr<void> allocateOnGpu(std::size_t bytes, Queue const& queue)
{
    auto const device = queue.stream.getDevice();
    auto& pool = DevicePool::forDevice(device);
    auto const freeOn = queue.isLasting ? queue : Queue::of(nullptr, device, true);
    auto* const address = pool.allocate(bytes, queue.stream);
    MemoryCounters::getInstance().allocate(MemoryType::kGPU, bytes);
    std::shared_ptr<void> block{address,
        [&pool, bytes, freeOn](void* freed)
        {
            detail::logFailure([&] { pool.free(freed, freeOn.stream); });
            MemoryCounters::getInstance().deallocate(MemoryType::kGPU, bytes);
        }};
    if (!queue.isLasting && bytes != 0)
    {
        pool.recordUse(address, queue.stream);
    }
    return block;
}

std::shared_ptr<void> allocateShareable(std::size_t bytes, MemoryType memory, int device)
{
    if (bytes == 0)
    {
        return nullptr;
    }
    auto* const address = detail::allocateShareable(device, bytes);
    MemoryCounters::getInstance().allocate(memory, bytes);
    return {address,
        [bytes, memory](void* freed)
        {
            Unlocked const unlocked;
            detail::logFailure([&] { detail::freeShareable(freed); });
            MemoryCounters::getInstance().deallocate(memory, bytes);
        }};
}

} // namespace

Queue Queue::of(cudaStream_t handle, int device, bool isLasting)
{
    handle = handle != nullptr ? handle : cudaStreamLegacy;
    // A borrowing CudaStream has no state for the reference to outlive.
    return {
        CudaStream{handle, device, false}, handle == cudaStreamLegacy || (isLasting && handle != cudaStreamPerThread)};
}

Storage::~Storage()
{
    if (!isForeign)
    {
        return;
    }
    detail::logFailure(
        [this]
        {
            if (borrower >= 0)
            {
                keepUntilIdle(owner, borrower);
            }
            if (operations != 0 && last && !(home && home->isSameAs(*last)))
            {
                keepUntil(owner, ready);
            }
        });
}

void Storage::markUsedOn(Queue const& queue)
{
    ready = queue.isLasting ? StreamMark::following(queue.stream) : StreamMark::now(queue.stream);
    last = queue;
    ++operations;
}

Tensor Tensor::describe(Shape const& shape, DataType type, MemoryType memory, int device)
{
    Tensor tensor{{nullptr, type, memory, device, shape, shape}, nullptr};
    std::uint64_t stride = 1; // If this wraps, getBytes refuses the shape.
    for (auto axis = shape.nbDims; axis-- > 0;)
    {
        tensor.ref.strides.d[axis] = static_cast<std::int64_t>(stride);
        stride *= static_cast<std::uint64_t>(std::max<std::int64_t>(shape.d[axis], 1));
    }
    static std::byte anywhere; // Measuring needs some address.
    tensor.ref.data = &anywhere;
    return tensor;
}

Tensor Tensor::allocate(
    Shape const& shape, DataType type, MemoryType memory, std::optional<Queue> const& queue, bool isShareable)
{
    auto tensor = describe(shape, type, memory, memory == MemoryType::kGPU ? queue->stream.getDevice() : -1);
    tensor.storage = std::make_shared<Storage>();
    auto const bytes = tensor.getBytes();
    auto const block = isShareable      ? allocateShareable(bytes, memory, tensor.ref.device)
        : memory == MemoryType::kGPU    ? allocateOnGpu(bytes, *queue)
        : memory == MemoryType::kPINNED ? allocateWith<PinnedAllocator>(bytes)
        : memory == MemoryType::kUVM    ? allocateWith<UVMAllocator>(bytes)
                                        : allocateWith<HostAllocator>(bytes);
    tensor.ref.data = block.get();
    tensor.storage->owner = block;
    if (memory == MemoryType::kGPU)
    {
        // The block's last user may still be running on this stream.
        tensor.storage->markUsedOn(*queue);
    }
    return tensor;
}

} // namespace tensorhold::python
