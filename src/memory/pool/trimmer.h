#pragma once

#include "memory/pool/poolParts.h"

#include <optional>

namespace tensorhold::detail::pool
{

//! Finds the freed memory whose work is done, and gives idle pages and unused arenas back. The caller has the pool's
//! lock. Invariant: each arena in its list exists, and its Reservation has been abandoned.
class Trimmer
{
public:
    explicit Trimmer(PoolParts& parts)
        : mParts{parts}
    {
    }

    //! Finds out what work has finished, other than `caller`'s. Held memory that is done with becomes free.
    void poll(Lane const* caller, DeviceFences& deviceFences, Effort effort = {});

    //! Polls everything, and moves all that no work uses to the idle sets.
    void collectIdle();

    //! The fences that freed memory waits for, except in the lanes of `except`.
    [[nodiscard]] Fences listPendingFences(DeviceFences& deviceFences, Timeline const* except = nullptr);

    //! Gives an idle page back to the driver.
    void releasePage(SparePage const& spare);

    //! Releases the highest idle pages until at most `keepBytes` are reserved.
    void releaseIdlePages(std::size_t keepBytes);

    //! Releases all idle pages of one arena, which may be asleep.
    void releaseIdlePagesOf(ArenaId arena);

    //! One try at releasing a user's arena, the first being `round` 0. Returns false, with the `fences` to wait for
    //! before the next, if queued work may still use it. Throws Error if it has live or held blocks.
    [[nodiscard]] bool destroyArena(ArenaId arena, int round, Fences& fences);

    //! The arena's Reservation is gone. Its pages serve others once they are idle.
    void abandon(ArenaId arena);

    //! Erases the abandoned arenas that have no page left. If there are many, releases their idle pages first.
    void eraseAbandonedArenas();

    void validate() const;

private:
    PoolParts& mParts;
    std::vector<ArenaId> mAbandoned; //!< Oldest first.
};

} // namespace tensorhold::detail::pool
