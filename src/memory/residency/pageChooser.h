#pragma once

#include "memory/pages/planner.h"

#include <map>
#include <optional>

namespace tensorhold::detail::pool
{

//! Chooses the pages that fill vacant addresses of a Reservation: idle ones that it is offered, or else new ones.
//! Invariant: no page crosses a multiple of the fixed page size, so that each of those can be given back alone.
class PageChooser
{
public:
    //! `origin` is the reservation's first address. Without `fixedPageBytes`, pages grow with their distance from it.
    PageChooser(Address origin, std::optional<std::size_t> fixedPageBytes, std::size_t granularity) noexcept
        : mOrigin{origin}
        , mFixedPageBytes{fixedPageBytes}
        , mGranularity{granularity}
    {
    }

    //! Returns false once it has enough to fill `neededBytes`, as far as it can tell before the fill.
    bool offer(SparePage const& spare, std::size_t neededBytes);

    //! Gaps come in address order.
    void fill(Range gap);

    [[nodiscard]] std::span<Placement> getPlacements() noexcept
    {
        return mPlacements;
    }

    //! The offered pages among the placements.
    [[nodiscard]] std::span<SparePage const> getTaken() const noexcept
    {
        return mTaken;
    }

    //! The offered pages that are larger than the fixed size.
    [[nodiscard]] std::span<SparePage const> getOversized() const noexcept
    {
        return mOversized;
    }

    [[nodiscard]] std::size_t getNewBytes() const noexcept
    {
        return mNewBytes;
    }

private:
    [[nodiscard]] std::size_t getLargestPageAt(Address address) const noexcept;

    Address mOrigin;
    std::optional<std::size_t> mFixedPageBytes;
    std::size_t mGranularity;
    std::multimap<std::size_t, SparePage, std::greater<>> mSparesBySize;
    std::size_t mSpareBytes{};
    std::vector<Placement> mPlacements;
    std::vector<SparePage> mTaken;
    std::vector<SparePage> mOversized;
    std::size_t mNewBytes{};
};

} // namespace tensorhold::detail::pool
