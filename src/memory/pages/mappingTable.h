#pragma once

#include "device/pageSource.h"
#include "lifetime/milestone.h"
#include "memory/pages/regionTable.h"

#include <deque>
#include <map>
#include <optional>
#include <span>

namespace tensorhold::detail::pool
{

struct Page
{
    std::uint64_t serial{};
    std::optional<PageHandle> handle{}; //!< Absent while it is evicted and its memory is released.
    std::size_t size{};
    Address at{};   //!< Where it is in use.
    Address home{}; //!< The lowest of its mappings that it has been at in its zone, unless one is in Zone::mainRegion.
    std::vector<Address> mappings{};
    std::size_t spareIndex{};                    //!< Among the spares of the last plan that could have taken it.
    std::optional<std::size_t> displacedIndex{}; //!< In its PageMap's list of those that may be away from home.
};

//! A page that moves leaves its old mapping behind as an alias. Work queued before the move still reaches the page
//! through it, and a move back needs no driver call. An alias is unmapped only when something else needs its place.
struct Mapping
{
    Range addresses;
    Page* page{};
    std::uint64_t run{};                  //!< Shared by the mappings made for one request.
    std::shared_ptr<Milestone> lastUse{}; //!< Of an alias. Null if no work was queued on it.
    bool isEvicted{};                     //!< Unmapped while its zone is asleep.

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

//! What the driver has mapped at a pool's addresses, and when an alias may go. Not thread-safe.
//! Invariants: mappings do not overlap; each is listed by its page; aliases, and no others, lie in vacant addresses.
class MappingTable
{
public:
    MappingTable(PageSource& source, RegionTable const& regions)
        : mSource{source}
        , mRegions{regions}
    {
    }

    using Mappings = std::map<Address, Mapping>;

    //! Clang 14 cannot compile GCC's std::ranges::subrange.
    struct Slice
    {
        Mappings::const_iterator first;
        Mappings::const_iterator last;

        [[nodiscard]] auto begin() const noexcept
        {
            return first;
        }

        [[nodiscard]] auto end() const noexcept
        {
            return last;
        }
    };

    //! Those that overlap `range`, in address order.
    [[nodiscard]] Slice in(Range range) const
    {
        return {firstFrom(range.begin), mMappings.lower_bound(range.end)};
    }

    [[nodiscard]] Mapping& at(Address address)
    {
        return mMappings.at(address);
    }

    [[nodiscard]] std::size_t size() const noexcept
    {
        return mMappings.size();
    }

    //! Has the driver map each placement that needs it, with `handles[i]` as the page of `placements[i]`. After a
    //! failure none is mapped.
    void mapAll(std::span<Placement const> placements, std::span<PageHandle const> handles);

    //! Lists a mapping that has been made.
    void add(Range addresses, Page& page, std::uint64_t run);

    //! `lastUse` in the form that leaveAlias takes. Null if it is reached.
    [[nodiscard]] std::shared_ptr<Milestone> share(Milestone const& lastUse);

    //! Notes that a page has moved away from `address`, which work may use until `lastUse`. An alias in a Reservation
    //! goes at a later dropUnwantedAliases, so that a stray access there faults and spoils nobody's data.
    void leaveAlias(Address address, std::shared_ptr<Milestone> const& lastUse);
    void dropUnwantedAliases();

    void unmapAt(Address address);
    void unmapAliasesIn(Range range);

    //! As their namesakes in PageMap, which has `pageCount` pages.
    [[nodiscard]] bool hasTooManyAliases(std::size_t pageCount) const noexcept;
    void pollAliases(DeviceFences& deviceFences, std::size_t pageCount, bool isThorough);

    void validate() const;

private:
    [[nodiscard]] Mappings::const_iterator firstFrom(Address address) const;
    void unmapOldestUnused(std::size_t count, std::size_t mostLooks);

    PageSource& mSource;
    RegionTable const& mRegions;
    Mappings mMappings;
    std::deque<std::weak_ptr<Milestone>> mAliasUses; //!< Those not yet seen to have ended, the next to poll first.
    Address mNextToJudge{};                          //!< Where unmapOldestUnused stopped looking.
    std::vector<Address> mUnwantedAliases;
};

} // namespace tensorhold::detail::pool
