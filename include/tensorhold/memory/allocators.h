#pragma once

#include "tensorhold/core/error.h"
#include "tensorhold/core/memoryType.h"
#include "tensorhold/detail/core/export.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/device/device.h"
#include "tensorhold/memory/cudaMemPool.h"
#include "tensorhold/memory/memoryCounters.h"
#include "tensorhold/memory/pointerInfo.h"

#include <cstddef>
#include <memory>
#include <new>
#include <string>

namespace tensorhold
{

class DevicePool;

//! The base of every allocator. `Derived` supplies `allocateImpl(void**, size_t)` and `deallocateImpl(void*, size_t)`,
//! and befriends this class if they are not public. With `kCount`, each success is entered in MemoryCounters.
template <typename Derived, MemoryType kType, bool kCount = true>
class BaseAllocator
{
public:
    using ValueType = void;
    using PointerType = ValueType*;

    static constexpr MemoryType kMemoryType = kType;

    //! The memory is uninitialised.
    PointerType allocate(std::size_t bytes)
    {
        PointerType block{};
        static_cast<Derived*>(this)->allocateImpl(&block, bytes);
        if constexpr (kCount)
        {
            MemoryCounters::getInstance().allocate(kType, bytes);
        }
        return block;
    }

    //! `bytes` is what the block was allocated with. Null does nothing.
    void deallocate(PointerType block, std::size_t bytes)
    {
        if (block == nullptr)
        {
            return;
        }
        static_cast<Derived*>(this)->deallocateImpl(block, bytes);
        if constexpr (kCount)
        {
            MemoryCounters::getInstance().deallocate(kType, bytes);
        }
    }

    [[nodiscard]] constexpr MemoryType getMemoryType() const noexcept
    {
        return kType;
    }
};

//! The heap. Blocks of 256 bytes or more are aligned to 256, and those of 4 MiB or more ask for huge pages. Throws
//! a std::bad_alloc that gives the size when the heap is exhausted.
class TENSORHOLD_API HostAllocator : public BaseAllocator<HostAllocator, MemoryType::kCPU>
{
    friend BaseAllocator;

protected:
    static void allocateImpl(PointerType* block, std::size_t bytes);
    static void deallocateImpl(PointerType block, std::size_t bytes);
};

//! Page-locked host memory, which every device can reach. It counts against the limit in pinned.h. A forked child
//! shares it.
//!
//! Each block is one allocation or registration of the driver's. A free waits for Tensorhold's queued copies of the
//! block, leaves it in place for as long as a graph holds a captured one, and throws Error unless the block is live.
class TENSORHOLD_API PinnedAllocator : public BaseAllocator<PinnedAllocator, MemoryType::kPINNED>
{
    friend BaseAllocator;

protected:
    static void allocateImpl(PointerType* block, std::size_t bytes);
    static void deallocateImpl(PointerType block, std::size_t bytes);
};

//! Managed memory. Each block is one driver allocation, and is freed as those of PinnedAllocator are.
class TENSORHOLD_API UVMAllocator : public BaseAllocator<UVMAllocator, MemoryType::kUVM>
{
    friend BaseAllocator;

protected:
    static void allocateImpl(PointerType* block, std::size_t bytes);
    static void deallocateImpl(PointerType block, std::size_t bytes);
};

//! Memory of the current device, usable on any stream at once. Each block is one driver allocation, and is freed as
//! those of PinnedAllocator are.
class TENSORHOLD_API CudaAllocator : public BaseAllocator<CudaAllocator, MemoryType::kGPU>
{
    friend BaseAllocator;

public:
    //! Where the calling thread's next block will be. getPointerInfo tells where an earlier one is.
    [[nodiscard]] static int getDevice()
    {
        return common::getDevice();
    }

protected:
    static void allocateImpl(PointerType* block, std::size_t bytes);
    static void deallocateImpl(PointerType block, std::size_t bytes);
};

//! Device memory that is allocated and freed in the order of one stream.
class TENSORHOLD_API CudaAllocatorAsync : public BaseAllocator<CudaAllocatorAsync, MemoryType::kGPU>
{
    friend BaseAllocator;

public:
    using CudaStreamPtr = std::shared_ptr<CudaStream>;
    using CudaMemPoolPtr = std::shared_ptr<CudaMemPool>;

    //! Draws on the DevicePool of the stream's device.
    explicit CudaAllocatorAsync(CudaStreamPtr stream);
    //! Draws on a pool of the driver's.
    explicit CudaAllocatorAsync(CudaStreamPtr stream, CudaMemPoolPtr memPool);

    [[nodiscard]] CudaStreamPtr getCudaStream() const noexcept
    {
        return mStream;
    }

    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

protected:
    void allocateImpl(PointerType* block, std::size_t bytes);
    void deallocateImpl(PointerType block, std::size_t bytes);

private:
    CudaStreamPtr mStream;
    int mDevice;
    DevicePool* mDevicePool{}; //!< Null if mMemPool serves instead.
    CudaMemPoolPtr mMemPool;
};

//! Lends out the caller's memory, from its start, for any request that fits. Never frees or counts.
template <MemoryType kType>
class BorrowingAllocator : public BaseAllocator<BorrowingAllocator<kType>, kType, false>
{
    friend BaseAllocator<BorrowingAllocator, kType, false>;

public:
    BorrowingAllocator(void* memory, std::size_t capacityBytes)
        : mMemory{memory}
        , mCapacityBytes{capacityBytes}
    {
        if (memory == nullptr && capacityBytes > 0)
        {
            throw Error{"BorrowingAllocator: the pointer is null, but the capacity is " + std::to_string(capacityBytes)
                + " bytes"};
        }
    }

    [[nodiscard]] int getDevice() const requires(kType == MemoryType::kGPU)
    {
        return getPointerInfo(mMemory).device;
    }

protected:
    void allocateImpl(void** block, std::size_t bytes) const
    {
        if (bytes > mCapacityBytes)
        {
            throw std::bad_alloc{};
        }
        *block = mMemory;
    }

    static void deallocateImpl(void* /*block*/, std::size_t /*bytes*/) {}

private:
    void* mMemory;
    std::size_t mCapacityBytes;
};

//! Lends pageable host memory.
using CpuBorrowingAllocator = BorrowingAllocator<MemoryType::kCPU>;
//! Lends GPU memory.
using GpuBorrowingAllocator = BorrowingAllocator<MemoryType::kGPU>;
//! Lends pinned memory.
using PinnedBorrowingAllocator = BorrowingAllocator<MemoryType::kPINNED>;
//! Lends managed memory.
using ManagedBorrowingAllocator = BorrowingAllocator<MemoryType::kUVM>;
//! Lends memory of the pinned pool.
using PinnedPoolBorrowingAllocator = BorrowingAllocator<MemoryType::kPINNEDPOOL>;

} // namespace tensorhold
