#pragma once

#include "core/invariant.h"
#include "interop/framework/privatePool.h"

#include <unordered_map>

namespace tensorhold::detail::framework
{

[[nodiscard]] inline Range rangeOf(Allocation const& allocation) noexcept
{
    return {toAddress(allocation.address), toAddress(allocation.address) + allocation.size};
}

//! A framework's live allocations, and each device's statistics. Every request and every free comes here, so it is a
//! hash table, which is quicker than an AddressMap. Not thread-safe.
//!
//! Invariant: no two allocations overlap, and a device's gauge of allocated bytes is the sum of its allocations.
class LiveAllocations
{
public:
    struct Record
    {
        Allocation allocation;
        PrivatePool* pool{}; //!< Null for ordinary memory.
        //! Set for a stream that is not lasting, since that may be gone when the allocation is freed.
        std::unique_ptr<Timeline const> timeline{};
    };

    //! Makes `request` live at `addresses`.
    Record& add(Allocation const& request, Range addresses, PrivatePool* pool)
    {
        auto* const address = toPointer(addresses.begin);
        Records::iterator entry;
        if (mSpareNodes.empty())
        {
            entry = mRecords.try_emplace(address).first;
        }
        else
        {
            mSpareNodes.back().key() = address;
            entry = mRecords.insert(std::move(mSpareNodes.back())).position;
            mSpareNodes.pop_back();
        }
        auto& record = entry->second;
        record.allocation = request;
        record.allocation.address = address;
        record.allocation.size = addresses.size();
        record.allocation.pool = pool != nullptr ? pool->getId() : PoolId{};
        record.pool = pool;
        count(record.allocation, 1);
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
        auto& record = mSpareNodes.emplace_back(std::move(node)).mapped();
        count(record.allocation, -1);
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

    //! The table keeps the gauges of live memory up to date. The caller samples the others.
    [[nodiscard]] GpuStats& statsOf(int device)
    {
        return mStats[device];
    }

    void validate() const
    {
        std::vector<Range> ranges;
        std::map<int, std::int64_t> bytes;
        for (auto const& [address, record] : mRecords)
        {
            ranges.push_back(rangeOf(record.allocation));
            bytes[record.allocation.stream.device] += static_cast<std::int64_t>(record.allocation.size);
        }
        requireDisjoint(std::move(ranges), "no two allocations overlap");
        for (auto const& [device, stats] : mStats)
        {
            require(stats.allocatedBytes[0].current == bytes[device], "the allocated bytes are those of the table");
        }
    }

private:
    using Records = std::unordered_map<void const*, Record>;

    void count(Allocation const& allocation, std::int64_t sign)
    {
        auto& stats = statsOf(allocation.stream.device);
        for (auto const kind : {0, 1 + pool::classOf(allocation.requested)})
        {
            stats.allocations[kind].change(sign);
            stats.allocatedBytes[kind].change(sign * static_cast<std::int64_t>(allocation.size));
            stats.requestedBytes[kind].change(sign * static_cast<std::int64_t>(allocation.requested));
        }
    }

    Records mRecords;
    std::vector<Records::node_type> mSpareNodes; //!< They are reused, so that a hit makes no heap allocation.
    std::map<int, GpuStats> mStats;
};

} // namespace tensorhold::detail::framework
