#pragma once

#include "core/range.h"

#include <array>
#include <atomic>

namespace tensorhold::detail::pool
{

struct Region;

//! Finds the region of an address with two loads and no lock, as a hit has to. One thread at a time may change it.
//! Invariant: a slot of addresses is empty, or names the region that has all of them.
class RegionDirectory
{
public:
    RegionDirectory() = default;
    RegionDirectory(RegionDirectory const&) = delete;
    RegionDirectory& operator=(RegionDirectory const&) = delete;
    ~RegionDirectory();

    //! Null where nothing was entered. The result is valid while a block is at `address`.
    [[nodiscard]] Region* find(Address address) const noexcept
    {
        auto const slot = address / kSlotBytes;
        auto* const leaf
            = slot / kSlotsPerLeaf < kLeaves ? mLeaves[slot / kSlotsPerLeaf].load(std::memory_order_acquire) : nullptr;
        return leaf != nullptr ? std::atomic_ref{leaf[slot % kSlotsPerLeaf]}.load(std::memory_order_acquire) : nullptr;
    }

    //! Enters `region`, which may be null, in the slots that lie wholly in `addresses`. Without memory for them it does
    //! nothing, and their blocks take the slow path.
    void set(Range addresses, Region* region) noexcept;

    //! Checks the slots that overlap `addresses`, which are those of `region`.
    void validate(Range addresses, Region const* region) const;

private:
    static constexpr std::size_t kSlotBytes = std::size_t{2} << 20;
    static constexpr std::size_t kSlotsPerLeaf = std::size_t{1} << 16;
    static constexpr std::size_t kLeaves = (std::size_t{1} << 48) / kSlotBytes / kSlotsPerLeaf;
    static constexpr std::size_t kLeafBytes = kSlotsPerLeaf * sizeof(void*);

    std::array<std::atomic<Region**>, kLeaves> mLeaves{}; //!< Lazily backed virtual memory.
};

} // namespace tensorhold::detail::pool
