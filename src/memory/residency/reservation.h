#pragma once

#include "memory/residency/commitPages.h"
#include "memory/residency/committedRuns.h"

#include <span>

namespace tensorhold::detail::pool
{

//! Addresses in an arena of a pool, whose pages can be committed, decommitted, evicted and restored. It is no block, so
//! the pool's `free` and `allocate` cannot reach it. Thread-safe: the pool's lock guards it. The arena owns it, since
//! its pages may outlive its user.
//!
//! Each arena of a sleepable tag's blocks is a reservation too. There the pool places the pages, and the reservation
//! only evicts and restores them.
//!
//! Invariants: the committed runs are whole pages of its arena; the pool's accounts have exactly those, as awake or as
//! asleep; nothing is committed while it sleeps.
class Reservation final : public ArenaTenant
{
public:
    //! Why pages are decommitted.
    enum class Cause : bool
    {
        //! Their owner has let go, perhaps in a destructor during a capture that the library cannot know of. So the
        //! fence that they wait for is placed only when they are wanted.
        kDROPPED,
        //! The user has asked. The fence is placed at once, and a hold on the reservation is an Error.
        kASKED,
    };

    //! Reserves addresses for at least `bytes`, under the thread's tag. Without `pageBytes`, pages grow with their
    //! distance from the start. `operation` names the caller in errors. Call `abandon` when done.
    [[nodiscard]] static std::shared_ptr<Reservation> reserve(
        Pool& pool, std::size_t bytes, std::optional<std::size_t> pageBytes, char const* operation);

    //! Marks all reservations of a tag in the pool as asleep, and returns them. Their pages stay until `evict`.
    //! Throws Error, and changes nothing, if the tag has memory there that cannot sleep.
    [[nodiscard]] static std::vector<std::shared_ptr<Reservation>> putToSleep(Pool& pool, TagId tag);

    //! For those two.
    Reservation(Pool& pool, Arena& arena, TagId tag, std::optional<std::size_t> pageBytes);

    //! Backs `ranges`, which are in address order, begin at pages and share none. `liveBytes` is what then counts as
    //! asked for, by default all that is committed. Waits for the device at the pool's limit. After an error nothing
    //! has changed.
    Commit commit(std::span<Range const> ranges, char const* operation, std::optional<std::size_t> liveBytes = {});

    //! Gives up the pages wholly inside `ranges`, which are in address order and apart. They return to the pool once
    //! the work queued on the process's GPUs and the reservation's recorded uses have ended.
    void decommit(std::span<Range const> ranges, Cause cause, std::optional<std::size_t> liveBytes = {});

    //! Gives all pages to the driver at once. No queued work, graph or hold may use them.
    void releaseUnused();

    //! Gives up all pages, and the addresses once the pages have left.
    void abandon();

    //! The first run within `ranges` that is not committed, or an empty one.
    [[nodiscard]] Range findUncommitted(std::span<Range const> ranges) const;
    [[nodiscard]] std::vector<Range> listCommittedIn(Range range) const;
    [[nodiscard]] std::size_t countUncommittedBytes(std::span<Range const> ranges) const;
    [[nodiscard]] std::size_t getCommittedBytes() const;

    [[nodiscard]] Range getAddresses() const noexcept
    {
        return mAddresses;
    }

    // The steps of a sleep and a wake, between putToSleep and markAwake. Each can be repeated after a failure.

    //! Releases the idle pages, and lists the memory that has contents. No queued work uses the reservation.
    [[nodiscard]] std::vector<Range> listContents();
    //! Has the released pages under a tag's blocks come back as fewer, of up to `pageBytes`, if `contents` fill them.
    //! A sleep and a wake pay the driver for each page, whatever its size.
    void mergeReleased(std::span<Range const> contents, std::size_t pageBytes);
    //! The addresses that have pages, in runs of whole pages. A run of several has at most `mostBytes`.
    [[nodiscard]] std::vector<Range> listPageRuns(std::size_t mostBytes) const;
    //! Unmaps a run. Until releaseEvicted, `restore` undoes that with the contents intact.
    void evict(Range run);
    //! The pages stay reserved, for another run's `restore`, until PageSupply::releaseReturned.
    void releaseEvicted(Range run);
    //! Puts pages where the evicted ones were, and makes room if it must.
    void restore(Range run);
    //! The same if there is room already.
    [[nodiscard]] bool tryRestore(Range run);
    //! Keeps the memory that has contents from reuse until `fences` have passed, and returns its bytes.
    std::size_t protectContents(Fences const& fences);
    //! Counts the memory as awake again.
    void markAwake();

    [[nodiscard]] std::vector<LiveRange> listCommitted() const override;
    [[nodiscard]] bool isCommitted(Range range) const override;
    [[nodiscard]] bool isAbandoned() const noexcept override;
    void validate() const override;

private:
    [[nodiscard]] Zone& getZone() const noexcept
    {
        return mArena.zones[kLARGE];
    }

    //! The freed memory that still has contents. A graph expects to find those of the memory that it uses.
    [[nodiscard]] std::vector<Range> listHeld(PoolParts& parts) const;
    void setAsleep(PoolParts& parts, bool isAsleep);

    Pool& mPool;
    Arena& mArena;
    TagId mTag;
    std::optional<std::size_t> mPageBytes;
    Range mAddresses; //!< Empty for the arena of a tag's blocks.
    CommittedRuns mCommitted;
    bool mIsAbandoned{};
};

} // namespace tensorhold::detail::pool
