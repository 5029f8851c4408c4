#include "copy/staging/hostTasks.h"

#include "tensorhold/core/byteSize.h"

#include <algorithm>
#include <chrono>
#include <mutex>

namespace tensorhold
{

void HostTasks::add(CopyPlan const& plan, std::atomic<std::size_t>& partsLeft)
{
    constexpr std::int64_t kPartBytes = 256 * kKiB;
    Pieces const parts{plan, kPartBytes / std::max(plan.sourceUnit, plan.destinationUnit)};
    partsLeft.store(parts.size(), std::memory_order_relaxed);
    {
        std::scoped_lock const lock{mLock};
        for (std::size_t index = 0; index < parts.size(); ++index)
        {
            mTasks.push_back({parts[index], &partsLeft});
        }
    }
    signal();
}

bool HostTasks::runOne() noexcept
{
    std::unique_lock lock{mLock};
    if (mTasks.empty())
    {
        return false;
    }
    auto const task = mTasks.front();
    mTasks.pop_front();
    lock.unlock();
    copyPieceOnHost(task.plan, mCache);
    task.partsLeft->fetch_sub(1, std::memory_order_release);
    return true;
}

void HostTasks::serve() noexcept
{
    // Waking a thread takes about as long as a piece takes to cross the link.
    constexpr std::chrono::microseconds kLongestSpin{300};
    for (auto seen = mSignals.load(); !mIsClosed.load(); seen = mSignals.load())
    {
        if (runOne())
        {
            continue;
        }
        auto const until = std::chrono::steady_clock::now() + kLongestSpin;
        while (mSignals.load() == seen && std::chrono::steady_clock::now() < until)
        {
        }
        mSignals.wait(seen);
    }
}

void HostTasks::close() noexcept
{
    mIsClosed = true;
    signal();
}

void HostTasks::signal() noexcept
{
    ++mSignals;
    mSignals.notify_all();
}

} // namespace tensorhold
