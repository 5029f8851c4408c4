#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/memory/allocators.h"

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <type_traits>
#include <utility>

namespace tensorhold
{

//! A run of bytes in a chunk of a MemoryPool.
struct MemorySegment
{
    void* basePointer; //!< The chunk.
    std::size_t size;
    std::size_t offset;
    void* tag; //!< The block's address, or null if the run is free.
};

namespace detail
{

//! The part of MemoryPool that does not depend on the allocator.
class TENSORHOLD_API MemoryPoolCore
{
public:
    static constexpr std::size_t kAlignment = 256;
    static constexpr std::size_t kInitialChunkSize = std::size_t{1} << 29;

    MemoryPoolCore(MemoryPoolCore const&) = delete;
    MemoryPoolCore& operator=(MemoryPoolCore const&) = delete;

    [[nodiscard]] std::size_t getChunkSize() const;
    //! Applies to the chunks reserved from now on.
    void setChunkSize(std::size_t bytes);

    //! The sum of the live blocks, each rounded up to kAlignment.
    [[nodiscard]] std::size_t getUsedSize() const;
    //! The sum of the chunks.
    [[nodiscard]] std::size_t getReservedSize() const;

    //! By chunk, then by offset. The list is live: do not read it while another thread uses the pool. A freed block
    //! keeps its tag until a later call finds that no copy uses it.
    [[nodiscard]] std::list<MemorySegment> const& getMemorySegments() const;
    //! Logs each segment at the debug level.
    void logSegments() const;

    //! Releases each chunk that has no live block and that no queued or captured copy uses.
    void trim();

protected:
    //! Where chunks come from. Called by one thread at a time, and after the pool's death if a graph outlives it.
    struct ChunkSource
    {
        MemoryType memoryType;
        std::function<void*(std::size_t)> allocate;
        std::function<void(void*, std::size_t)> deallocate;
        //! `deallocate` may run during another thread's `allocate`, so a trim need not wait for the pool's growth.
        bool isThreadSafe{};
        //! A request above the chunk size gets a chunk of its own size, and does not raise that of later ones.
        bool keepsChunkSize{};
    };

    MemoryPoolCore(std::size_t chunkSize, ChunkSource source);
    ~MemoryPoolCore();

    void allocateImpl(void** block, std::size_t bytes);
    void deallocateImpl(void* block, std::size_t bytes);

private:
    class Impl;

    std::unique_ptr<Impl> mImpl;
};

} // namespace detail

//! A thread-safe, first-fit pool over chunks of `Allocator`, in time logarithmic in its segments. Only whole chunks
//! are counted. A request above the chunk size raises the chunk size for good.
//!
//! A freed block is not handed out again, and its chunk is not released, while a queued or captured copy or fill of
//! Tensorhold's uses it. Destruction waits for the queued ones, then releases all chunks, those of live blocks too.
template <typename TAllocator>
class MemoryPool : public BaseAllocator<MemoryPool<TAllocator>, TAllocator::kMemoryType, false>,
                   public detail::MemoryPoolCore
{
    friend BaseAllocator<MemoryPool, TAllocator::kMemoryType, false>;

public:
    using Allocator = TAllocator;
    using MemorySegment = tensorhold::MemorySegment;

    //! Reserves nothing until first use.
    explicit MemoryPool(std::size_t chunkSize = kInitialChunkSize, Allocator allocator = {})
        : MemoryPoolCore{chunkSize, sourceOf(std::make_shared<Allocator>(std::move(allocator)))}
    {
    }

private:
    static ChunkSource sourceOf(std::shared_ptr<Allocator> const& allocator)
    {
        return {Allocator::kMemoryType, [allocator](std::size_t bytes) { return allocator->allocate(bytes); },
            [allocator](void* chunk, std::size_t bytes) { allocator->deallocate(chunk, bytes); },
            /*isThreadSafe=*/std::is_same_v<Allocator, PinnedAllocator>};
    }
};

//! A stateless front for the process's one MemoryPool over `Allocator`.
template <typename Allocator>
class PoolAllocator : public BaseAllocator<PoolAllocator<Allocator>, Allocator::kMemoryType, false>
{
    friend BaseAllocator<PoolAllocator, Allocator::kMemoryType, false>;

public:
    using PoolType = MemoryPool<Allocator>;

    //! Made on first use and never destroyed, so that it outlives static buffers.
    [[nodiscard]] TENSORHOLD_API static PoolType& getPool();

protected:
    static void allocateImpl(void** block, std::size_t bytes)
    {
        *block = getPool().allocate(bytes);
    }

    static void deallocateImpl(void* block, std::size_t bytes)
    {
        getPool().deallocate(block, bytes);
    }
};

template <typename Allocator>
typename PoolAllocator<Allocator>::PoolType& PoolAllocator<Allocator>::getPool()
{
    static auto& pool = *new PoolType;
    return pool;
}

//! The library holds this one, so that modules loaded in any way share it.
template <>
TENSORHOLD_API MemoryPool<PinnedAllocator>& PoolAllocator<PinnedAllocator>::getPool();

//! Allocates from the process's pool of pinned memory.
using PinnedPoolAllocator = PoolAllocator<PinnedAllocator>;

} // namespace tensorhold
