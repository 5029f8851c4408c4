#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace tensorhold
{

//! A lock for sections of a few nanoseconds: one atomic exchange to take, a plain store to release.
//!
//! A waiter tries again at ever longer intervals, so that the holder can make many calls while the data stays in its
//! CPU cache. After a long wait, which means that the holder is in a driver call, the waiter sleeps.
class SpinLock
{
public:
    void lock() noexcept
    {
        if (mLocked.exchange(true, std::memory_order_acquire)) [[unlikely]]
        {
            waitAndLock();
        }
    }

    [[nodiscard]] bool tryLock() noexcept
    {
        return !mLocked.load(std::memory_order_relaxed) && !mLocked.exchange(true, std::memory_order_acquire);
    }

    void unlock() noexcept
    {
        mLocked.store(false, std::memory_order_release);
    }

private:
    [[gnu::noinline]] void waitAndLock() noexcept
    {
        using namespace std::chrono_literals;
        constexpr std::chrono::nanoseconds kLongestSpin = 16us;
        for (std::chrono::nanoseconds delay = 32ns; !tryLock();)
        {
            if (delay > kLongestSpin)
            {
                std::this_thread::sleep_for(delay);
                continue;
            }
            for (auto const until = std::chrono::steady_clock::now() + delay; std::chrono::steady_clock::now() < until;)
            {
            }
            delay += delay / 2;
        }
    }

    std::atomic<bool> mLocked{false};
};

} // namespace tensorhold
