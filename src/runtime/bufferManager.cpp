#include "tensorhold/runtime/bufferManager.h"

#include "copy/smallCopy.h"
#include "copy/streamScope.h"
#include "core/fail.h"
#include "core/forkWatch.h"
#include "device/context.h"
#include "memory/residency/awakeScope.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/group/multicastTensor.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/memory/memoryPool.h"
#include "tensorhold/tensor/bufferView.h"
#include "tensorhold/tensor/genericBuffer.h"
#include "tensorhold/tensor/genericTensor.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <atomic>
#include <mutex>
#include <utility>

namespace tensorhold
{
namespace
{

void checkMemoryType(MemoryType memoryType, char const* operation)
{
    if (memoryType < MemoryType::kGPU || memoryType > MemoryType::kPINNEDPOOL)
    {
        fail("{}: {} is not a memory type; they are 0 to {}", operation, static_cast<int>(memoryType),
            static_cast<int>(MemoryType::kPINNEDPOOL));
    }
}

//! Throws Error if there is no GPU. An empty buffer is checked too, or it would fail far from the cause, at its first
//! resize.
void requireGpu(char const* operation)
{
    checkDevice(0, operation);
}

//! Throws Error for a view that shares its last byte with the next element, since copies and fills write whole bytes.
void checkOwnsLastByte(IBuffer const& buffer, char const* operation)
{
    auto const bits = common::getDTypeSizeInBits(buffer.getDataType());
    if (bits < 8 && buffer.getSize() % 8 * bits % 8 != 0 && dynamic_cast<BufferView const*>(&buffer) != nullptr
        && buffer.getCapacity() > buffer.getSize())
    {
        fail("{}: a view of {} elements of {} ends inside a byte that it shares with the next element", operation,
            buffer.getSize(), buffer.getDataTypeName());
    }
}

//! One side of a copy or fill.
struct Side
{
    void const* address;
    Place place;

    [[nodiscard]] static Side of(IBuffer const& buffer)
    {
        buffer.checkAccessible("BufferManager");
        auto const memory = buffer.getMemoryType();
        // With one GPU the buffer is not asked for its device, since that can cost a driver call.
        auto const device = memory != MemoryType::kGPU ? -1 : common::getDeviceCount() == 1 ? 0 : buffer.getDevice();
        return {buffer.data(), {memory, device}};
    }

    [[nodiscard]] static Side of(void const* address, std::size_t bytes)
    {
        auto const info = getPointerInfo(address, bytes);
        return {address, {info.type, info.type == MemoryType::kGPU ? info.device : -1}};
    }

    [[nodiscard]] static Side of(void const* address, MemoryType memory)
    {
        checkMemoryType(memory, "BufferManager::copy");
        memory = memory == MemoryType::kPINNEDPOOL ? MemoryType::kPINNED : memory;
        return {address, {memory, memory == MemoryType::kGPU && common::getDeviceCount() == 1 ? 0 : -1}};
    }

    [[nodiscard]] TensorRef asBytes(std::size_t bytes) const noexcept
    {
        return {const_cast<void*>(address), DataType::kUINT8, place.memory, place.device,
            {1, {static_cast<std::int64_t>(bytes)}}, {1, {1}}};
    }
};

//! Comes before the allocation of a copy, which for a large sparse tensor would fail first and hide the cause.
void checkSourceCommitted(IBuffer const& source)
{
    if (detail::hasSparseMemory())
    {
        checkCommitted("BufferManager::copyFrom", TensorRef::of(source));
    }
}

//! `extent` is a size or a shape.
template <typename Extent>
auto allocateIn(BufferManager const& manager, MemoryType memoryType, Extent extent, DataType type)
{
    checkMemoryType(memoryType, "BufferManager::allocate");
    switch (memoryType)
    {
    case MemoryType::kGPU:
        return manager.gpu(extent, type);
    case MemoryType::kPINNED:
        return BufferManager::pinned(extent, type);
    case MemoryType::kUVM:
        return BufferManager::managed(extent, type);
    case MemoryType::kPINNEDPOOL:
        return BufferManager::pinnedPool(extent, type);
    case MemoryType::kCPU:
        break;
    }
    return BufferManager::cpu(extent, type);
}

} // namespace

class BufferManager::State
{
public:
    State() = default;

    State(CudaStreamPtr stream, bool trimPool)
        : mTrimPool{trimPool}
        , mStream{std::move(stream)}
        , mHasStream{true}
    {
        if (!mStream)
        {
            fail("BufferManager: the stream is null; a default-built manager makes its own");
        }
    }

    ~State()
    {
        if (mTrimPool)
        {
            cleanUp([this] { getPool()->trim(); });
        }
    }

    CudaStreamPtr const& getStream()
    {
        if (!mHasStream.load(std::memory_order_acquire))
        {
            if (isDriverInherited())
            {
                failForked("BufferManager::getStream");
            }
            std::scoped_lock const lock{mMutex};
            if (!mStream)
            {
                mStream = std::make_shared<CudaStream>();
                mHasStream.store(true, std::memory_order_release);
            }
        }
        return mStream;
    }

    //! Prepares a copy or fill that involves no GPU memory, and so runs on the host. If managed memory takes part, this
    //! first waits for the stream.
    void prepareHostWork(TensorRef& first, TensorRef& second)
    {
        bool const isManaged = first.memory == MemoryType::kUVM || second.memory == MemoryType::kUVM;
        if (isManaged && isDriverInherited())
        {
            // A forked child does not inherit managed memory, and other memory may lie at its address by now.
            failForked("BufferManager: using managed memory");
        }
        // A stream that was never made has no earlier work.
        if (isManaged && mHasStream.load(std::memory_order_acquire))
        {
            StreamScope const scope{*mStream};
            if (scope.isCapturing())
            {
                fail("BufferManager: work on {} bytes of managed memory on the host must wait for the stream, which is "
                     "capturing a graph",
                    first.getSize());
            }
            scope.synchronize();
        }
        first.memory = second.memory = MemoryType::kCPU;
    }

    //! Null without a GPU.
    DevicePool* getPool()
    {
        return common::getDeviceCount() > 0 ? &DevicePool::forDevice(getStream()->getDevice()) : nullptr;
    }

    PoolStats getPoolStats()
    {
        auto const* const pool = getPool();
        return pool != nullptr ? pool->getStats() : PoolStats{};
    }

    void copy(Side from, Side to, std::size_t bytes)
    {
        if (bytes == 0)
        {
            return;
        }
        if (from.address == nullptr || to.address == nullptr)
        {
            fail("BufferManager::copy: the {} of {} bytes is null", from.address == nullptr ? "source" : "destination",
                bytes);
        }
        std::array const addresses{from.address, to.address};
        AwakeScope const awake{"BufferManager::copy", addresses};
        if (detail::hasSparseMemory()) [[unlikely]]
        {
            checkCommitted("BufferManager::copy", from.asBytes(bytes));
            checkCommitted("BufferManager::copy", to.asBytes(bytes));
        }
        if (!from.place.is(MemoryType::kGPU) && !to.place.is(MemoryType::kGPU))
        {
            auto source = from.asBytes(bytes);
            auto destination = to.asBytes(bytes);
            prepareHostWork(source, destination);
            tensorhold::copy(source, destination);
        }
        else if (!trySmallCopy(from.address, from.place, const_cast<void*>(to.address), to.place, bytes, *getStream()))
        {
            tensorhold::copy(from.asBytes(bytes), to.asBytes(bytes), *getStream());
        }
    }

    void fill(TensorRef destination, std::uint8_t value)
    {
        if (destination.memory == MemoryType::kGPU)
        {
            tensorhold::fill(destination, value, *getStream());
            return;
        }
        prepareHostWork(destination, destination);
        tensorhold::fill(destination, value);
    }

private:
    bool mTrimPool{};
    std::mutex mMutex;
    CudaStreamPtr mStream; //!< Never changes once mHasStream is set.
    std::atomic<bool> mHasStream{};
};

BufferManager::BufferManager()
    : mState{std::make_shared<State>()}
{
}

BufferManager::BufferManager(CudaStreamPtr stream, bool trimPool)
    : mState{std::make_shared<State>(std::move(stream), trimPool)}
{
}

CudaStream const& BufferManager::getStream() const
{
    return *mState->getStream();
}

BufferManager::IBufferPtr BufferManager::gpu(std::size_t size, DataType type) const
{
    requireGpu("BufferManager::gpu");
    return std::make_unique<DeviceBuffer>(size, type, CudaAllocatorAsync{mState->getStream()});
}

BufferManager::ITensorPtr BufferManager::gpu(Dims dims, DataType type) const
{
    requireGpu("BufferManager::gpu");
    return std::make_unique<DeviceTensor>(dims, type, CudaAllocatorAsync{mState->getStream()});
}

BufferManager::IBufferPtr BufferManager::gpuSync(std::size_t size, DataType type)
{
    requireGpu("BufferManager::gpuSync");
    return std::make_unique<StaticDeviceBuffer>(size, type);
}

BufferManager::ITensorPtr BufferManager::gpuSync(Dims dims, DataType type)
{
    requireGpu("BufferManager::gpuSync");
    return std::make_unique<StaticDeviceTensor>(dims, type);
}

BufferManager::IBufferPtr BufferManager::cpu(std::size_t size, DataType type)
{
    return std::make_unique<HostBuffer>(size, type);
}

BufferManager::ITensorPtr BufferManager::cpu(Dims dims, DataType type)
{
    return std::make_unique<HostTensor>(dims, type);
}

BufferManager::IBufferPtr BufferManager::pinned(std::size_t size, DataType type)
{
    requireGpu("BufferManager::pinned");
    return std::make_unique<PinnedBuffer>(size, type);
}

BufferManager::ITensorPtr BufferManager::pinned(Dims dims, DataType type)
{
    requireGpu("BufferManager::pinned");
    return std::make_unique<PinnedTensor>(dims, type);
}

BufferManager::IBufferPtr BufferManager::pinnedPool(std::size_t size, DataType type)
{
    requireGpu("BufferManager::pinnedPool");
    return std::make_unique<PinnedPoolBuffer>(size, type);
}

BufferManager::ITensorPtr BufferManager::pinnedPool(Dims dims, DataType type)
{
    requireGpu("BufferManager::pinnedPool");
    return std::make_unique<PinnedPoolTensor>(dims, type);
}

BufferManager::IBufferPtr BufferManager::managed(std::size_t size, DataType type)
{
    requireGpu("BufferManager::managed");
    return std::make_unique<UVMBuffer>(size, type);
}

BufferManager::ITensorPtr BufferManager::managed(Dims dims, DataType type)
{
    requireGpu("BufferManager::managed");
    return std::make_unique<UVMTensor>(dims, type);
}

BufferManager::ITensorPtr BufferManager::ipcNvls(
    std::set<int> const& ranks, Dims dims, DataType type, Group const& group)
{
    return std::make_unique<MulticastTensor>(dims, type, ranks, group);
}

BufferManager::IBufferPtr BufferManager::allocate(MemoryType memoryType, std::size_t size, DataType type) const
{
    return allocateIn(*this, memoryType, size, type);
}

BufferManager::ITensorPtr BufferManager::allocate(MemoryType memoryType, Dims dims, DataType type) const
{
    return allocateIn(*this, memoryType, dims, type);
}

BufferManager::IBufferPtr BufferManager::emptyBuffer(MemoryType memoryType, DataType type) const
{
    return allocate(memoryType, 0, type);
}

BufferManager::ITensorPtr BufferManager::emptyTensor(MemoryType memoryType, DataType type) const
{
    return allocate(memoryType, Dims{}, type);
}

void BufferManager::setZero(IBuffer& buffer) const
{
    setMem(buffer, 0);
}

void BufferManager::setMem(IBuffer& buffer, std::int32_t value) const
{
    checkOwnsLastByte(buffer, "BufferManager::setMem");
    if (buffer.getSize() > 0)
    {
        mState->fill(Side::of(buffer).asBytes(buffer.getSizeInBytes()), static_cast<std::uint8_t>(value));
    }
}

void BufferManager::copy(void const* source, IBuffer& destination) const
{
    checkOwnsLastByte(destination, "BufferManager::copy");
    auto const bytes = destination.getSizeInBytes();
    mState->copy(Side::of(source, bytes), Side::of(destination), bytes);
}

void BufferManager::copy(void const* source, IBuffer& destination, MemoryType sourceType) const
{
    checkOwnsLastByte(destination, "BufferManager::copy");
    mState->copy(Side::of(source, sourceType), Side::of(destination), destination.getSizeInBytes());
}

void BufferManager::copy(IBuffer const& source, void* destination) const
{
    auto const bytes = source.getSizeInBytes();
    mState->copy(Side::of(source), Side::of(destination, bytes), bytes);
}

void BufferManager::copy(IBuffer const& source, void* destination, MemoryType destinationType) const
{
    mState->copy(Side::of(source), Side::of(destination, destinationType), source.getSizeInBytes());
}

void BufferManager::copy(IBuffer const& source, IBuffer& destination) const
{
    auto const bytes = source.getSizeInBytes();
    if (source.getDataType() != destination.getDataType() || bytes != destination.getSizeInBytes())
    {
        fail("BufferManager::copy: the source is {} bytes of {}, but the destination is {} bytes of {}",
            source.getSizeInBytes(), source.getDataTypeName(), destination.getSizeInBytes(),
            destination.getDataTypeName());
    }
    checkOwnsLastByte(destination, "BufferManager::copy");
    mState->copy(Side::of(source), Side::of(destination), bytes);
}

BufferManager::IBufferPtr BufferManager::copyFrom(IBuffer const& source, MemoryType memoryType) const
{
    checkSourceCommitted(source);
    auto buffer = allocate(memoryType, source.getSize(), source.getDataType());
    copy(source, *buffer);
    return buffer;
}

BufferManager::ITensorPtr BufferManager::copyFrom(ITensor const& source, MemoryType memoryType) const
{
    checkSourceCommitted(source);
    auto tensor = allocate(memoryType, source.getShape(), source.getDataType());
    copy(source, *tensor);
    return tensor;
}

void BufferManager::checkVolume(std::size_t size, Dims const& dims)
{
    if (auto const volume = ITensor::volumeNonNegative(dims); volume != size)
    {
        fail("BufferManager::copyFrom: the vector has {} elements, but the shape {} has {}", size,
            ITensor::toString(dims), volume);
    }
}

std::size_t BufferManager::memoryPoolReserved() const
{
    return mState->getPoolStats().reservedBytes;
}

std::size_t BufferManager::memoryPoolUsed() const
{
    return mState->getPoolStats().usedBytes;
}

std::size_t BufferManager::memoryPoolFree() const
{
    auto const stats = mState->getPoolStats();
    return stats.reservedBytes - stats.usedBytes;
}

void BufferManager::memoryPoolTrimTo(std::size_t keepBytes) const
{
    if (auto* const pool = mState->getPool())
    {
        pool->trim(keepBytes);
    }
}

} // namespace tensorhold
