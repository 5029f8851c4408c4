#pragma once

#include "tensorhold/core/memoryType.h"
#include "tensorhold/detail/core/export.h"

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

namespace tensorhold
{

class DevicePool;

namespace detail
{

TENSORHOLD_API extern std::atomic<std::size_t> gSparseMemories;

//! Lets a process without sparse memory skip every check for pages.
[[nodiscard]] inline bool hasSparseMemory() noexcept
{
    return gSparseMemories.load(std::memory_order_relaxed) != 0;
}

} // namespace detail

//! Some bytes of a SparseMemory.
struct ByteRange
{
    std::size_t offset{};
    std::size_t size{};
};

//! Reserved addresses, of which any pages can be backed with a pool's memory and given back. Copies share the memory.
//! It has the tag under which it was made. Thread-safe.
class TENSORHOLD_API SparseMemory
{
public:
    //! In the process's pool for `device` or the current GPU, or in host memory. Throws Error for another type.
    //!
    //! `pageBytes` is a power of two from 2 to 128 MiB. By default it is a 512th of `bytes`, within those bounds.
    SparseMemory(std::size_t bytes, MemoryType memory, std::optional<int> device = {},
        std::optional<std::size_t> pageBytes = {});
    //! The pool must outlive the memory.
    SparseMemory(std::size_t bytes, DevicePool& pool, std::optional<std::size_t> pageBytes = {});

    //! The sparse memory whose addresses include `address`, if any. Takes no lock in a process that has none.
    [[nodiscard]] static std::optional<SparseMemory> containing(void const* address);

    //! Backs every page that one of `ranges` touches. New pages read as zero, to all work that is queued from now on.
    //! The host waits for the device only at the pool's limit.
    //!
    //! Throws Error for a range beyond the end or while the tag sleeps, and OutOfMemory. Nothing has changed then.
    void commit(std::span<ByteRange const> ranges) const;

    //! Gives up the pages that lie wholly within `ranges`, which may touch or overlap. Bytes beyond the end of the
    //! memory count as within a range that reaches the end.
    //!
    //! The pages return to the pool once all work queued on the device is done, and no graph has a recorded use of this
    //! memory. The host does not wait for that. Throws Error, and changes nothing, while it is shared or has a hold,
    //! or if one of the pages is pinned.
    void decommit(std::span<ByteRange const> ranges) const;

    //! The first run of bytes within `ranges` that has no pages, if any.
    [[nodiscard]] std::optional<ByteRange> findUncommitted(std::span<ByteRange const> ranges) const;

    //! Throws Error, naming `operation` and that run, if there is one.
    void checkCommitted(char const* operation, std::span<ByteRange const> ranges) const;

    //! The size of all committed pages, also while they sleep.
    [[nodiscard]] std::size_t getCommittedBytes() const;

    [[nodiscard]] void* data() const noexcept;
    [[nodiscard]] std::size_t getBytes() const noexcept;
    [[nodiscard]] std::size_t getPageBytes() const noexcept;
    [[nodiscard]] MemoryType getMemoryType() const noexcept;
    //! -1 for the host.
    [[nodiscard]] int getDevice() const noexcept;

private:
    class State;

    explicit SparseMemory(std::shared_ptr<State> state) noexcept;

    std::shared_ptr<State> mState;
};

} // namespace tensorhold
