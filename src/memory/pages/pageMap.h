#pragma once

#include "memory/pages/mappingTable.h"
#include "memory/pages/pageSupply.h"
#include "memory/pages/spareMapping.h"

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace tensorhold::detail::pool
{

//! A pool's addresses and pages, and which page is where. Knows nothing of what is free. Not thread-safe.
//!
//! Invariants: each page is in use at exactly one of its mappings; only a sleeping zone's pages lack memory. A call
//! that throws leaves every page where it was.
class PageMap
{
public:
    explicit PageMap(PageSupply& supply);
    PageMap(PageMap const&) = delete;
    PageMap& operator=(PageMap const&) = delete;
    ~PageMap() = default;

    //! Null if `address` is not the pool's.
    [[nodiscard]] Region* regionOf(Address address) const noexcept
    {
        return mRegions.find(address);
    }

    //! The same for a hit, without the pool's lock. It may be null for an address of the pool too.
    [[nodiscard]] Region* findRegionQuickly(Address address) const noexcept
    {
        return mRegions.findQuickly(address);
    }

    //! `address` is the pool's.
    [[nodiscard]] Zone& zoneOf(Address address) const noexcept
    {
        return *regionOf(address)->zone;
    }

    //! Gives `zone` at least `size` more vacant addresses, and returns them.
    Range addRegion(Zone& zone, std::size_t size);

    //! Gives back the addresses of a zone that has no page, with the aliases left in them. Throws Error if queued
    //! work or a graph may still use one.
    void removeRegions(Zone& zone);

    //! Carries out `placements`, which are in address order. Busy pages leave aliases that last until `lastUse`.
    void place(Zone& zone, std::span<Placement> placements, Milestone const& lastUse);

    //! For a source that cannot map: a new page as a region of its own, of which at least `size` bytes are returned.
    [[nodiscard]] Range addFixedPage(Zone& zone, std::size_t size);
    [[nodiscard]] std::size_t fixedPageSize(std::size_t size) const noexcept;

    //! Unmaps an idle page everywhere, and returns it to the supply.
    void remove(Page& page);

    //! Unmaps the pages that are in use at `addresses`, of a sleeping zone, everywhere, and remembers where they were.
    //! Like the next two, it goes on where a failed call left off.
    void evict(Range addresses);
    //! Returns the memory of those pages to the supply.
    void releaseEvicted(Range addresses);
    //! Gives them memory where they have none, and maps them as they were.
    void restore(Range addresses);
    //! Replaces the released pages that lie wholly in `addresses`, which are all live, with fewer of up to `pageBytes`.
    //! That is a power of two. Pages with an alias stay as they are.
    void mergeReleased(Range addresses, std::size_t pageBytes);
    //! The memory that `restore` has to find.
    [[nodiscard]] std::size_t countReleasedBytes(Range addresses) const;

    //! Gives everything back, going on past failures.
    void releaseAll() noexcept;

    //! True if so many aliases may still be in use that growing is better than making more. Those of a framework's
    //! memory last until its program synchronises the device, which it may never do.
    [[nodiscard]] bool hasTooManyAliases() const noexcept
    {
        return mMappings.hasTooManyAliases(mPages.size());
    }

    //! Finds out which aliases are no longer in use, and unmaps the oldest of those if there is a surplus. Unless it is
    //! thorough it looks at only some of many, and at others the next time.
    void pollAliases(DeviceFences& deviceFences, bool isThorough = true)
    {
        mMappings.pollAliases(deviceFences, mPages.size(), isThorough);
    }

    //! The last uses of those aliases in `zone` that may still be in use.
    [[nodiscard]] std::vector<std::shared_ptr<Milestone>> listAliasUses(Zone const& zone) const;

    //! Opens all pages, present and future, to another device.
    void addPeer(int peer);

    //! The mappings that overlap `range`, in address order.
    [[nodiscard]] auto mappingsIn(Range range) const
    {
        return mMappings.in(range);
    }

    //! The pages that are in use in `zone`, or in any zone for null, in address order.
    [[nodiscard]] std::vector<Page*> listPages(Zone const* zone = nullptr) const;

    //! The pages that are away from their homes.
    [[nodiscard]] std::span<Page* const> listDisplaced();

    //! All pages, oldest first.
    [[nodiscard]] std::map<std::uint64_t, Page>& getPages() noexcept
    {
        return mPages;
    }

    [[nodiscard]] std::size_t getGranularity() const noexcept
    {
        return mSource.getGranularity();
    }

    [[nodiscard]] std::uint64_t countMoves() const noexcept
    {
        return mPagesMoved;
    }

    void validate() const;

private:
    void insertRegion(Zone& zone, Range addresses);
    [[nodiscard]] std::vector<Page*> listPagesIn(Range addresses) const;
    void mapEvicted(Range addresses);
    //! The addresses have only released pages.
    void replaceReleased(Range addresses, std::size_t pageBytes);
    Page& adopt(PageHandle handle, std::size_t size);
    void setDisplaced(Page& page, bool isDisplaced);

    RegionTable mRegions;
    PageSupply& mSupply;
    PageSource& mSource;
    std::map<std::uint64_t, Page> mPages;
    std::vector<Page*> mDisplaced;
    MappingTable mMappings{mSource, mRegions};
    SpareMapping mSpareMapping;
    std::uint64_t mLastSerial{};
    std::uint64_t mRuns{};
    std::uint64_t mPagesMoved{};
};

} // namespace tensorhold::detail::pool
