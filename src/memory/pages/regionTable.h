#pragma once

#include "core/rangeAllocator.h"
#include "memory/pages/blockTable.h"
#include "tensorhold/memory/devicePool.h"

#include <array>
#include <memory>
#include <vector>

namespace tensorhold::detail::pool
{

//! The addresses that one arena has for blocks of one size class. Small and large blocks are kept apart, so that a
//! small one does not pin a large page.
struct Zone
{
    ArenaId arena{};
    SizeClass sizeClass{};
    RangeAllocator vacant{}; //!< The addresses where no page is.
    std::size_t pageBytes{};
    std::size_t addressBytes{};
    //! The most that a framework's stream has needed here at once, since the last trim. 0 in other zones.
    std::size_t neededBytes{};
    TagId owner{};     //!< The sleepable tag whose arena this is.
    bool isAsleep{};   //!< Its pages keep their places, but may have no memory. It lends none to other zones.
    bool isReserved{}; //!< It holds the addresses of one Reservation, and never a block.

    //! Such a zone may stay far smaller than the pool, so its pages are sized by what it has.
    [[nodiscard]] bool isMinor() const noexcept
    {
        return sizeClass == kSMALL || arena != ArenaId::kDEFAULT;
    }
};

//! Contiguous addresses of a zone, and the live blocks in them.
struct Region
{
    Range addresses;
    Zone* zone;
    BlockTable blocks;
};

//! Finds the region of an address. Not thread-safe.
//! Invariants: no two regions touch, so no free range spans both; a zone's addressBytes are those of its regions.
class RegionTable
{
public:
    //! Null if `address` is in none.
    [[nodiscard]] Region* find(Address address) const noexcept
    {
        for (auto* const region : mRecent)
        {
            if (region != nullptr && region->addresses.contains(address))
            {
                return region;
            }
        }
        return search(address);
    }

    void insert(Zone& zone, Range addresses);
    void erase(Region const& region) noexcept;

    //! The addresses of the regions of `zone`, or of all regions for null, in order.
    [[nodiscard]] std::vector<Range> list(Zone const* zone = nullptr) const;

    void validate() const;

private:
    [[nodiscard]] Region* search(Address address) const noexcept;

    mutable std::array<Region*, 2> mRecent{};      //!< The one found last, for each size class.
    std::vector<std::unique_ptr<Region>> mRegions; //!< In address order.
};

} // namespace tensorhold::detail::pool
