#pragma once

#include "core/invariant.h"
#include "interop/framework/privatePool.h"
#include "memory/pool/access.h"

#include <unordered_map>

namespace tensorhold::detail::framework
{

[[nodiscard]] inline Range rangeOf(Allocation const& allocation) noexcept
{
    return {toAddress(allocation.address), toAddress(allocation.address) + allocation.size};
}

//! Those of a framework's live allocations that need more than the note in a block's record: the ones of a private
//! pool, of a stream that is not lasting, with a context, or with the checking mode's guard. Not thread-safe.
//!
//! Invariant: no two overlap, and the pool of each one's device counts it.
class LiveAllocations
{
public:
    struct Record
    {
        Allocation allocation;
        DevicePool* devicePool{};
        PrivatePool* pool{}; //!< Null for ordinary memory.
        //! Set for a stream that is not lasting, since that may be gone when the allocation is freed.
        std::unique_ptr<Timeline const> timeline{};
    };

    //! Makes `request` live at `addresses`.
    Record& add(Allocation request, Range addresses, DevicePool& devicePool, PrivatePool* pool)
    {
        request.address = toPointer(addresses.begin);
        request.size = addresses.size();
        request.pool = pool != nullptr ? pool->getId() : PoolId{};
        auto& record = mRecords[request.address];
        record = {std::move(request), &devicePool, pool};
        pool::countForFramework(devicePool, record.allocation.size, record.allocation.requested, false);
        return record;
    }

    //! Empty unless an allocation begins at `address`.
    std::optional<Record> extract(void const* address)
    {
        auto node = mRecords.extract(address);
        if (node.empty())
        {
            return std::nullopt;
        }
        auto& record = node.mapped();
        pool::countForFramework(*record.devicePool, record.allocation.size, record.allocation.requested, true);
        return std::move(record);
    }

    //! The allocation that begins at `address`, or null.
    [[nodiscard]] Record const* find(void const* address) const
    {
        auto const found = mRecords.find(address);
        return found != mRecords.end() ? &found->second : nullptr;
    }

    //! The allocations that `accepts` selects, in address order. It looks at every one.
    template <typename Predicate>
    [[nodiscard]] std::vector<Allocation> list(Predicate accepts) const
    {
        std::vector<Allocation> allocations;
        for (auto const& [address, record] : mRecords)
        {
            if (accepts(record))
            {
                allocations.push_back(record.allocation);
            }
        }
        std::ranges::sort(allocations, {}, &Allocation::address);
        return allocations;
    }

    void validate() const
    {
        std::vector<Range> ranges;
        for (auto const& [address, record] : mRecords)
        {
            ranges.push_back(rangeOf(record.allocation));
        }
        requireDisjoint(std::move(ranges), "no two allocations overlap");
    }

private:
    std::unordered_map<void const*, Record> mRecords;
};

} // namespace tensorhold::detail::framework
