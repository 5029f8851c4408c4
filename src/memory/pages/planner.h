#pragma once

#include "memory/pages/pageMap.h"

#include <optional>
#include <vector>

namespace tensorhold::detail::pool
{

//! Pages are powers of two from the source's granularity up to this.
inline constexpr std::size_t kLargestPage = std::size_t{128} << 20;

//! A wholly free page that a request may take.
struct SparePage
{
    Range addresses;
    Page* page{};
    RangeAllocator* owner{}; //!< The lane's or the idle set that has it.
    bool isBusy{};

    friend bool operator<(SparePage const& first, SparePage const& second) noexcept
    {
        return first.addresses.begin < second.addresses.begin;
    }
};

//! What a plan may spend on new pages.
struct Budget
{
    std::size_t headroom{};       //!< Up to here a new page is preferred to a move.
    std::size_t allowance{};      //!< Never more.
    std::size_t largePage{};      //!< The size of new pages.
    std::size_t smallPage{};      //!< The size of new pages at the end of a block.
    bool mayMoveBusyPages{};      //!< If not, a busy page can only stay, or go back to one of its aliases.
    bool isBrief{};               //!< Of very many vacant ranges, only some are considered.
    bool keepsAliases{};          //!< No alias is unmapped to make way.
    Range within = kAllAddresses; //!< Where the block has to be.
    Range outside{};              //!< Where it may not be.
    Range anchored{};             //!< A page whose home is here can only stay, or go back to one of its aliases.

    [[nodiscard]] bool mayMove(SparePage const& spare) const noexcept
    {
        return (mayMoveBusyPages || !spare.isBusy) && !anchored.contains(spare.page->home);
    }
};

struct Plan
{
    Address block{};
    std::vector<Placement> placements; //!< In address order.
};

//! Finds where a block that fits in no free range costs the least to back with pages. The block may take in `free`
//! ranges on either side of vacant addresses, so that only the shortfall moves. `spares` are in address order.
[[nodiscard]] std::optional<Plan> makePlan(PageMap const& pages, Zone& zone, RangeAllocator const& free,
    std::vector<SparePage> const& spares, std::size_t size, Budget const& budget);

} // namespace tensorhold::detail::pool
