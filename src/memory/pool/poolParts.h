#pragma once

#include "memory/pages/growthPolicy.h"
#include "memory/pool/accounts.h"
#include "memory/pool/freeSpace.h"
#include "memory/pool/heldBlocks.h"

#include <set>

namespace tensorhold::detail::pool
{

//! Something that a pool has done.
struct PoolEvent
{
    enum class Kind : std::uint8_t
    {
        kALLOCATE, //!< Or a commit, or a wake.
        kFREE,     //!< Or a decommit, or a sleep.
        kFAILURE,
        kPAGES, //!< Only the reserved bytes may have changed.
    };

    Kind kind{};
    Address address{};
    std::size_t bytes{};
    TagId tag{};
    void const* stream{};
};

//! Hears of each event under the pool's lock, so in the order in which they happen.
class PoolObserver
{
public:
    PoolObserver() = default;
    PoolObserver(PoolObserver const&) = delete;
    PoolObserver& operator=(PoolObserver const&) = delete;
    virtual ~PoolObserver() = default;

    //! `reservedBytes` are the pool's after the event.
    virtual void notify(PoolEvent const& event, std::size_t reservedBytes) noexcept = 0;
};

//! What a pool's lock guards, apart from what each part opens to hits. Each part keeps its own invariant. Together they
//! keep this one, which validateParts checks: every address that has a page is live, held or free, and only one of
//! those.
struct PoolParts
{
    //! `deviceIndex` is -1 for host pages.
    PoolParts(int deviceIndex, std::unique_ptr<PageSource> source, std::size_t limit)
        : device{deviceIndex}
        , accounts{deviceIndex}
        , supply{std::move(source), limit}
    {
    }

    //! False on a device without virtual memory.
    [[nodiscard]] bool canMap() const noexcept
    {
        return supply.getSource().canMap();
    }

    void notify(PoolEvent const& event) const noexcept
    {
        if (observer)
        {
            observer->notify(event, supply.getReservedBytes());
        }
    }

    void notify(PoolEvent::Kind kind, std::span<LiveRange const> ranges) const noexcept
    {
        for (auto const& live : ranges)
        {
            notify({kind, live.addresses.begin, live.isBlock ? live.bytes : live.addresses.size(), live.tag});
        }
    }

    int device;
    Accounts accounts;
    GrowthPolicy growth;
    PageSupply supply;
    PageMap pages{supply};
    FreeSpace freeSpace{pages};
    HeldBlocks held;
    std::set<Address> subdividedBlocks; //!< See setSubdivided in access.h.
    std::unique_ptr<PoolObserver> observer;
};

} // namespace tensorhold::detail::pool
