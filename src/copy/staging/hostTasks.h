#pragma once

#include "copy/host/hostCopy.h"
#include "core/spinLock.h"

#include <atomic>
#include <deque>

namespace tensorhold
{

//! The host's share of one staged copy, in short parts that any thread can take. All threads work on the oldest piece,
//! so it reaches the link early and is still in the cache then.
class HostTasks
{
public:
    explicit HostTasks(Cache cache) noexcept
        : mCache{cache}
    {
    }

    //! `partsLeft` falls to 0 when all of `plan` is done.
    void add(CopyPlan const& plan, std::atomic<std::size_t>& partsLeft);

    //! False if there was no part to take.
    bool runOne() noexcept;

    //! Runs parts until close. Spins between parts, and blocks if none comes for a while.
    void serve() noexcept;

    void close() noexcept;

private:
    struct Task
    {
        CopyPlan plan;
        std::atomic<std::size_t>* partsLeft;
    };

    void signal() noexcept;

    Cache mCache;
    SpinLock mLock;
    std::deque<Task> mTasks;
    std::atomic<std::uint32_t> mSignals{0};
    std::atomic<bool> mIsClosed{false};
};

} // namespace tensorhold
