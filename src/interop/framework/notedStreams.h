#pragma once

#include "core/sizeMath.h"
#include "memory/pool/access.h"
#include "tensorhold/detail/interop/framework/types.h"

#include <array>
#include <atomic>
#include <span>

namespace tensorhold::detail::framework
{

//! One device's lasting streams, numbered so that a block's FrameworkNote can name the one that allocated it. One
//! thread at a time may add, while any thread finds them without a lock. Invariant: an entry never moves or goes.
class NotedStreams
{
public:
    struct Entry
    {
        Stream stream;
        std::uint16_t number{}; //!< From 1.
        std::atomic<bool> hasArena{};
        std::atomic<ArenaId> arena{}; //!< For its large blocks.
    };

    [[nodiscard]] Entry* find(cudaStream_t handle) const noexcept
    {
        // Another stream may have got an empty slot in between.
        auto* const entry = mByHandle[slotOf(handle)].load(std::memory_order_acquire);
        return entry != nullptr && entry->stream.handle == handle ? entry : nullptr;
    }

    //! The allocation that `block` stands for. It has no address unless the block has a note from one of these streams.
    [[nodiscard]] Allocation describe(Address begin, pool::NotedBlock block) const noexcept
    {
        auto const* const entry = block.bytes != 0 ? at(block.note.getStream()) : nullptr;
        return entry != nullptr
            ? Allocation{toPointer(begin), block.bytes, block.bytes - block.note.getPadding(), entry->stream}
            : Allocation{};
    }

    //! Null for a number that none has.
    [[nodiscard]] Entry const* at(std::uint16_t number) const noexcept
    {
        return number != 0 && number <= mCount.load(std::memory_order_acquire) ? &mEntries[number - 1] : nullptr;
    }

    [[nodiscard]] StreamRef const& refOf(Entry const& entry) const noexcept
    {
        return mRefs[entry.number - 1];
    }

    //! In the order of their numbers.
    [[nodiscard]] std::span<StreamRef const> listRefs() const noexcept
    {
        return {mRefs.data(), mCount.load(std::memory_order_acquire)};
    }

    //! Null if there are too many. PyTorch has 129 on a device.
    [[nodiscard]] Entry* findOrAdd(Stream stream, StreamRef ref)
    {
        auto& slot = mByHandle[slotOf(stream.handle)];
        if (auto const index = mCount.load(); slot == nullptr && index < kMostStreams)
        {
            auto& entry = mEntries[index];
            entry.stream = stream;
            entry.number = static_cast<std::uint16_t>(index + 1);
            mRefs[index] = ref;
            mCount = entry.number;
            slot = &entry;
        }
        return slot;
    }

private:
    static constexpr int kSlotBits = 10;
    static constexpr std::size_t kMostStreams = std::size_t{1} << (kSlotBits - 1);

    //! The slot that has the handle, or the empty one that would get it.
    [[nodiscard]] std::size_t slotOf(cudaStream_t handle) const noexcept
    {
        for (auto slot = hashToBits(toAddress(handle), kSlotBits);; slot = (slot + 1) % mByHandle.size())
        {
            if (auto const* const entry = mByHandle[slot].load(std::memory_order_acquire);
                entry == nullptr || entry->stream.handle == handle)
            {
                return slot;
            }
        }
    }

    std::array<std::atomic<Entry*>, std::size_t{1} << kSlotBits> mByHandle{};
    std::atomic<std::size_t> mCount{};
    std::array<Entry, kMostStreams> mEntries{};
    std::array<StreamRef, kMostStreams> mRefs{};
};

} // namespace tensorhold::detail::framework
