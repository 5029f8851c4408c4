#pragma once

#include "tensorhold/core/dataTypeTraits.h"
#include "tensorhold/core/memoryType.h"
#include "tensorhold/core/shape.h"
#include "tensorhold/detail/core/export.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/group/group.h"
#include "tensorhold/tensor/iBuffer.h"
#include "tensorhold/tensor/iTensor.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

namespace tensorhold
{

//! Allocates, fills and copies buffers and tensors, in the order of one stream. Thread-safe. Copies of a manager share
//! its stream, and what it allocates may outlive it.
//!
//! New memory is uninitialised. Without a GPU, allocating any but pageable host memory throws Error.
//!
//! A fill or copy covers the buffer's live bytes. It is queued on the stream if GPU memory takes part, though pageable
//! memory is finished with on return. Otherwise it is done at once, after the stream's earlier work if managed memory
//! takes part. One that the host would have to wait for throws Error while the stream is capturing.
class TENSORHOLD_API BufferManager
{
public:
    using IBufferPtr = IBuffer::UniquePtr;
    using ITensorPtr = ITensor::UniquePtr;
    using CudaStreamPtr = std::shared_ptr<CudaStream>;

    static constexpr DataTypeEnum kBYTE_TYPE = DataType::kUINT8;

    //! Makes a stream at its first use of a GPU, on the device that is current then. Host work needs no driver.
    BufferManager();
    //! With `trimPool`, the last copy of this manager to die trims the device's pool.
    explicit BufferManager(CudaStreamPtr stream, bool trimPool = false);

    // A move copies, so that no manager is ever left unusable.
    BufferManager(BufferManager const&) = default;
    BufferManager& operator=(BufferManager const&) = default;

    [[nodiscard]] CudaStream const& getStream() const;

    //! From the DevicePool of the stream's device. Allocated and freed in stream order.
    [[nodiscard]] IBufferPtr gpu(std::size_t size, DataType type = kBYTE_TYPE) const;
    [[nodiscard]] ITensorPtr gpu(Dims dims, DataType type = kBYTE_TYPE) const;
    //! From the driver, on the current device.
    [[nodiscard]] static IBufferPtr gpuSync(std::size_t size, DataType type = kBYTE_TYPE);
    [[nodiscard]] static ITensorPtr gpuSync(Dims dims, DataType type = kBYTE_TYPE);
    [[nodiscard]] static IBufferPtr cpu(std::size_t size, DataType type = kBYTE_TYPE);
    [[nodiscard]] static ITensorPtr cpu(Dims dims, DataType type = kBYTE_TYPE);
    [[nodiscard]] static IBufferPtr pinned(std::size_t size, DataType type = kBYTE_TYPE);
    [[nodiscard]] static ITensorPtr pinned(Dims dims, DataType type = kBYTE_TYPE);
    //! From the pool of PinnedPoolAllocator. The result reports kPINNED.
    [[nodiscard]] static IBufferPtr pinnedPool(std::size_t size, DataType type = kBYTE_TYPE);
    [[nodiscard]] static ITensorPtr pinnedPool(Dims dims, DataType type = kBYTE_TYPE);
    [[nodiscard]] static IBufferPtr managed(std::size_t size, DataType type = kBYTE_TYPE);
    [[nodiscard]] static ITensorPtr managed(Dims dims, DataType type = kBYTE_TYPE);

    //! A MulticastTensor, so collective over `ranks`.
    [[nodiscard]] static ITensorPtr ipcNvls(
        std::set<int> const& ranks, Dims dims, DataType type, Group const& group = Group::getDefault());

    [[nodiscard]] IBufferPtr allocate(MemoryType memoryType, std::size_t size, DataType type = kBYTE_TYPE) const;
    [[nodiscard]] ITensorPtr allocate(MemoryType memoryType, Dims dims, DataType type = kBYTE_TYPE) const;
    [[nodiscard]] IBufferPtr emptyBuffer(MemoryType memoryType, DataType type = kBYTE_TYPE) const;
    [[nodiscard]] ITensorPtr emptyTensor(MemoryType memoryType, DataType type = kBYTE_TYPE) const;

    void setZero(IBuffer& buffer) const;
    //! Sets each byte to the low byte of `value`.
    void setMem(IBuffer& buffer, std::int32_t value) const;

    //! Overlap behaves as in memmove. A memory type that is not given is asked of the driver.
    void copy(void const* source, IBuffer& destination) const;
    void copy(void const* source, IBuffer& destination, MemoryType sourceType) const;
    void copy(IBuffer const& source, void* destination) const;
    void copy(IBuffer const& source, void* destination, MemoryType destinationType) const;
    //! Throws Error unless the data types and byte sizes match. Shapes are not compared.
    void copy(IBuffer const& source, IBuffer& destination) const;

    //! Allocates in `memoryType`, and copies.
    [[nodiscard]] IBufferPtr copyFrom(IBuffer const& source, MemoryType memoryType) const;
    [[nodiscard]] ITensorPtr copyFrom(ITensor const& source, MemoryType memoryType) const;

    template <typename T>
    [[nodiscard]] IBufferPtr copyFrom(std::vector<T> const& source, MemoryType memoryType) const
    {
        auto buffer = allocate(memoryType, source.size(), TRTDataType<T>::value);
        copy(source.data(), *buffer, MemoryType::kCPU);
        return buffer;
    }

    template <typename T>
    [[nodiscard]] ITensorPtr copyFrom(T* source, Dims dims, MemoryType memoryType) const
    {
        auto tensor = allocate(memoryType, dims, TRTDataType<std::remove_cv_t<T>>::value);
        copy(source, *tensor);
        return tensor;
    }

    //! Throws Error unless the vector's size is the volume of `dims`.
    template <typename T>
    [[nodiscard]] ITensorPtr copyFrom(std::vector<T> const& source, Dims dims, MemoryType memoryType) const
    {
        checkVolume(source.size(), dims);
        auto tensor = allocate(memoryType, dims, TRTDataType<T>::value);
        copy(source.data(), *tensor, MemoryType::kCPU);
        return tensor;
    }

    //! This and the next two give bytes of the pool behind `gpu`, which all managers of a device share, or 0 without a
    //! GPU.
    [[nodiscard]] std::size_t memoryPoolReserved() const;
    [[nodiscard]] std::size_t memoryPoolUsed() const;
    [[nodiscard]] std::size_t memoryPoolFree() const;
    //! Waits for pending frees, then releases idle pages beyond `keepBytes`.
    void memoryPoolTrimTo(std::size_t keepBytes) const;

private:
    class State;

    static void checkVolume(std::size_t size, Dims const& dims);

    std::shared_ptr<State> mState; //!< Never null.
};

} // namespace tensorhold
