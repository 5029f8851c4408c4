#pragma once

#include "memory/pool/pool.h"

#include <span>

// Putting pages under a Reservation's addresses. The caller has the pool's lock.

namespace tensorhold::detail::pool
{

//! What a commit has changed.
struct Commit
{
    std::vector<Range> added; //!< Their contents are unspecified.
    //! Those among them that had been decommitted and were still in place, and the work that may still use them.
    std::vector<Range> takenBack;
    UseSet earlierUses;
};

//! At the limit a stream may have taken pages from `missing` that were still in use. Their aliases are in the way until
//! these fences have passed.
[[nodiscard]] Fences listAliasFences(PageMap const& pages, std::span<Range const> missing);

//! Backs `missing`, which are whole pages in the large zone of `arena`. See PageChooser for `origin` and `pageBytes`.
//! Throws OutOfMemory, and backs nothing, if the pool has no pages for them now.
[[nodiscard]] Commit commitPages(Pool::Locked const& locked, Arena& arena, Address origin,
    std::optional<std::size_t> pageBytes, std::span<Range const> missing);

} // namespace tensorhold::detail::pool
