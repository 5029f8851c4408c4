#pragma once

#include "core/rangeAllocator.h"
#include "memory/pages/blockTable.h"
#include "memory/pages/regionDirectory.h"
#include "tensorhold/memory/devicePool.h"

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
    std::vector<Address> regionEnds{};
    //! The most that a framework's stream has needed here at once, since the last trim. 0 in other zones.
    std::size_t neededBytes{};
    //! A region for a layout that lasts, or empty. A page that comes here has its home here for good, and the region's
    //! pages lie in one run, so that they fragment no more than those of an allocator that moves nothing.
    Range mainRegion{};
    // Where the last miss stopped looking, if there was too much to look at.
    Address nextSpare{};
    Address nextVacancy{};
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

//! Finds the region of an address. Only findQuickly is thread-safe.
//! Invariants: no two regions touch, so no free range spans both; a zone's addressBytes are those of its regions.
class RegionTable
{
public:
    //! Null if `address` is in none.
    [[nodiscard]] Region* find(Address address) const noexcept
    {
        auto* const region = findQuickly(address);
        return region != nullptr ? region : search(address);
    }

    //! Needs no lock, but finds only addresses that were given to `publish`.
    [[nodiscard]] Region* findQuickly(Address address) const noexcept
    {
        return mDirectory.find(address);
    }

    //! For addresses of one region that have got a page for blocks.
    void publish(Range addresses) noexcept;

    void insert(Zone& zone, Range addresses);
    void erase(Region const& region) noexcept;

    //! The addresses of the regions of `zone`, or of all regions for null, in order.
    [[nodiscard]] std::vector<Range> list(Zone const* zone = nullptr) const;

    void validate() const;

private:
    [[nodiscard]] Region* search(Address address) const noexcept;

    RegionDirectory mDirectory;
    std::vector<std::unique_ptr<Region>> mRegions; //!< In address order.
};

} // namespace tensorhold::detail::pool
