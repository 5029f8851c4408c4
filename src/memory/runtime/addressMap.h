#pragma once

#include "core/invariant.h"
#include "core/range.h"

#include <map>
#include <optional>
#include <utility>

namespace tensorhold
{

//! A value for each of some ranges of addresses, found from any address within. Not thread-safe.
//! Invariant: no range is empty, and no two overlap.
template <typename T>
class AddressMap
{
public:
    struct Entry
    {
        Range range;
        T value;
    };

    //! Replaces any entries that `range` overlaps: their memory must have gone for it to have these addresses.
    Entry& insert(Range range, T value)
    {
        mByEnd.erase(mByEnd.upper_bound(range.begin), firstAfter(range));
        return mByEnd.emplace(range.end, Entry{range, std::move(value)}).first->second;
    }

    //! The entry that contains `address`, or null.
    [[nodiscard]] Entry* find(Address address) noexcept
    {
        auto const found = mByEnd.upper_bound(address);
        return found != mByEnd.end() && found->second.range.begin <= address ? &found->second : nullptr;
    }

    [[nodiscard]] Entry const* find(Address address) const noexcept
    {
        return const_cast<AddressMap&>(*this).find(address);
    }

    //! The lowest entry that overlaps `range`, or null.
    [[nodiscard]] Entry const* findOverlap(Range range) const noexcept
    {
        auto const found = mByEnd.upper_bound(range.begin);
        return found != mByEnd.end() && found->second.range.overlaps(range) ? &found->second : nullptr;
    }

    //! Removes and returns the entry that begins at `address`, if there is one.
    std::optional<Entry> extract(Address address)
    {
        auto const found = mByEnd.upper_bound(address);
        if (found == mByEnd.end() || found->second.range.begin != address)
        {
            return std::nullopt;
        }
        return std::move(mByEnd.extract(found).mapped());
    }

    //! In address order.
    template <typename Visit>
    void forEach(Visit visit) const
    {
        for (auto const& [end, entry] : mByEnd)
        {
            visit(entry);
        }
    }

    [[nodiscard]] std::size_t size() const noexcept
    {
        return mByEnd.size();
    }

    [[nodiscard]] bool empty() const noexcept
    {
        return mByEnd.empty();
    }

    void validate() const
    {
        Address previousEnd = 0;
        for (auto const& [end, entry] : mByEnd)
        {
            require(previousEnd <= entry.range.begin && entry.range.begin < end && entry.range.end == end,
                "the ranges of an address map are not empty, and do not overlap", entry.range.begin);
            previousEnd = end;
        }
    }

private:
    //! The first entry that lies wholly above `range`.
    [[nodiscard]] auto firstAfter(Range range)
    {
        auto const next = mByEnd.lower_bound(range.end);
        return next != mByEnd.end() && next->second.range.begin < range.end ? std::next(next) : next;
    }

    std::map<Address, Entry> mByEnd;
};

} // namespace tensorhold
