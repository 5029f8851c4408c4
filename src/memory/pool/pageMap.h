#pragma once

#include "device/pageSource.h"
#include "memory/pool/blockTable.h"
#include "memory/pool/rangeAllocator.h"
#include "memory/pool/timeline.h"
#include "tensorhold/memory/devicePool.h"

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace tensorhold::detail::pool
{

//! One size class of one arena.
//! Each of its addresses is vacant, or else in a page and in one of: a block, a lane, `idle`.
struct Zone
{
    ArenaId arena{};
    SizeClass sizeClass{};
    RangeAllocator idle{};   //!< Free, and used by no queued work.
    RangeAllocator vacant{}; //!< Where no page is.
    std::size_t pageBytes{};
    std::size_t addressBytes{};
    //! The most that a framework's stream has needed here at once, since the last trim. 0 in other zones.
    std::size_t neededBytes{};
    TagId owner{};     //!< The sleepable tag whose arena this is.
    bool isDormant{};  //!< Its pages stay in it, and may have no memory.
    bool isGrowable{}; //!< It is that of one growable block.

    //! Such a zone may stay far smaller than the pool, so its pages are sized by what it has.
    [[nodiscard]] bool isMinor() const noexcept
    {
        return sizeClass == kSMALL || arena != ArenaId::kDEFAULT;
    }
};

//! Contiguous addresses of a zone. Two regions never touch, so no free range spans both.
struct Region
{
    Range addresses;
    Zone* zone;
    BlockTable blocks;
};

struct Page
{
    std::uint64_t serial{};
    std::optional<PageHandle> handle{}; //!< Absent while it sleeps without memory.
    std::size_t size{};
    Address at{};   //!< Where it is in use.
    Address home{}; //!< The lowest of its mappings that it has been at in its present zone.
    std::vector<Address> mappings{};
};

//! A page that moves leaves its old mapping behind as an alias. Work queued before the move still reaches the page
//! through it, and a move back needs no driver call. An alias is unmapped only when something else needs its place.
struct Mapping
{
    Range addresses;
    Page* page{};
    std::uint64_t run{};                  //!< Shared by the mappings made for one request.
    std::shared_ptr<Milestone> lastUse{}; //!< Of an alias. Null if no work was queued on it.
    bool isSuspended{};                   //!< Unmapped while its page sleeps.

    [[nodiscard]] bool isAlias() const noexcept
    {
        return page->at != addresses.begin;
    }

    [[nodiscard]] bool mayBeInUse() const noexcept
    {
        return lastUse && !lastUse->wasReached();
    }
};

//! One page's arrival at vacant addresses.
struct Placement
{
    Range to;
    Page* page{};    //!< Null for a new page.
    bool isMapped{}; //!< `to` is an alias of the page.
    bool isBusy{};   //!< Queued work may use the page where it is now.
};

//! A pool's addresses and pages, and which page is where. Knows nothing of what is free. Not thread-safe.
//! A call that throws leaves every page where it was.
class PageMap
{
public:
    using Mappings = std::map<Address, Mapping>;

    explicit PageMap(std::unique_ptr<PageSource> source);
    PageMap(PageMap const&) = delete;
    PageMap& operator=(PageMap const&) = delete;
    ~PageMap() = default;

    //! Null if `address` is not the pool's.
    [[nodiscard]] Region* regionOf(Address address) noexcept
    {
        for (auto* const region : mRecentRegions)
        {
            if (region != nullptr && region->addresses.contains(address))
            {
                return region;
            }
        }
        return searchRegion(address);
    }

    //! Gives `zone` at least `size` more vacant addresses.
    void addRegion(Zone& zone, std::size_t size);

    //! Gives back the addresses of a zone that has no page, with the aliases left in them. Throws Error if queued
    //! work or a graph may still use one.
    void removeRegions(Zone& zone);

    //! Carries out `placements`, which are in address order. Busy pages leave aliases that last until `lastUse`.
    void place(Zone& zone, std::span<Placement> placements, Milestone const& lastUse);

    //! For a source that cannot map: a new page as a region of its own, of which at least `size` bytes are returned.
    [[nodiscard]] Range addFixedPage(Zone& zone, std::size_t size);
    [[nodiscard]] std::size_t fixedPageSize(std::size_t size) const noexcept;

    //! Unmaps an idle page everywhere. It counts as reserved until releaseUnmapped.
    void unmap(Page& page);
    void releaseUnmapped();

    //! Unmaps a dormant tag's pages everywhere, and remembers where they were. Like the next two, it goes on where a
    //! failed call left off.
    void suspend(TagId owner);
    //! Leaves the memory of those pages to releaseUnmapped.
    void discard(TagId owner);
    //! Gives them memory where they have none, and maps them as they were.
    void resume(TagId owner);
    [[nodiscard]] std::size_t countDiscardedBytes(TagId owner);

    //! Gives everything back, going on past failures.
    void releaseAll() noexcept;

    //! True if so many aliases may still be in use that growing is better than making more. Those of a framework's
    //! memory last until its program synchronises the device, which it may never do.
    [[nodiscard]] bool hasTooManyAliases() const noexcept;

    //! Finds out which aliases are no longer in use, and unmaps the oldest of those if there is a surplus.
    void pollAliases(DeviceFences& deviceFences);

    //! The fences that the aliases in `arena` wait for.
    [[nodiscard]] Fences listAliasFences(ArenaId arena, DeviceFences& deviceFences);

    [[nodiscard]] bool hasBusyAlias(Zone const& zone);

    void addPeer(int peer);

    //! The first mapping that ends above `address`.
    [[nodiscard]] Mappings::const_iterator firstMappingFrom(Address address) const;

    [[nodiscard]] Mappings const& getMappings() const noexcept
    {
        return mMappings;
    }

    [[nodiscard]] std::map<std::uint64_t, Page>& getPages() noexcept
    {
        return mPages;
    }

    [[nodiscard]] PageSource const& getSource() const noexcept
    {
        return *mSource;
    }

    [[nodiscard]] std::size_t getReservedBytes() const noexcept
    {
        return mReservedBytes;
    }

    //! Fills in the fields that count pages.
    void report(PoolStats& stats) const noexcept;

    void resetPeak() noexcept
    {
        mPeakReservedBytes = mReservedBytes;
    }

    void validate();

private:
    struct LoosePage
    {
        PageHandle handle;
        std::size_t size;
    };

    [[nodiscard]] Region* searchRegion(Address address) noexcept;
    Region& insertRegion(Zone& zone, Range addresses);
    void eraseRegion(Region const& region) noexcept;
    void unmapAliasesIn(Range range);
    void unmapAt(Address address);
    //! Maps each placement that needs it, with `handles[i]` as the page of `placements[i]`.
    void mapAll(std::span<Placement const> placements, std::span<PageHandle const> handles);
    void mapSuspended(TagId owner);
    void grantAgain(Page const& page, PageHandle handle);
    void dropExtraMapping();
    void countCreated(std::size_t size) noexcept;
    Page& adopt(PageHandle handle, std::size_t size);
    [[nodiscard]] std::vector<Page*> listPagesOf(TagId owner);

    std::array<Region*, 2> mRecentRegions{};       //!< One for each size class.
    std::vector<std::unique_ptr<Region>> mRegions; //!< In address order.
    std::unique_ptr<PageSource> mSource;
    std::map<std::uint64_t, Page> mPages;
    Mappings mMappings;
    std::vector<LoosePage> mUnmapped;
    std::vector<std::weak_ptr<Milestone>> mAliasUses; //!< Those not yet seen to have ended.
    std::size_t mReservedBytes{};
    std::size_t mPeakReservedBytes{};
    std::uint64_t mRuns{};
    std::uint64_t mPagesCreated{};
    std::uint64_t mPagesMoved{};
    std::uint64_t mPagesReleased{};
    Range mExtra; //!< Reserved for grantAgain. It outlasts that only if the driver refuses to take it back.
    bool mIsExtraMapped{};
};

} // namespace tensorhold::detail::pool
