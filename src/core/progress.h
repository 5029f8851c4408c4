#pragma once

#include "tensorhold/core/transferOptions.h"

#include <atomic>
#include <chrono>
#include <string>
#include <thread>

namespace tensorhold
{

//! Counts a transfer's bytes from any thread. It calls the user's callback only on the thread that made this object.
class Progress
{
public:
    Progress(TransferOptions const& options, std::size_t total)
        : mOptions{options}
        , mTotal{total}
    {
    }

    //! Throws Cancelled if the transfer was cancelled, and passes on whatever the callback throws.
    void add(std::size_t bytes)
    {
        auto const done = mDone += bytes;
        if (mOptions.stop.stop_requested())
        {
            throw Cancelled{"cancelled after " + std::to_string(done) + " of " + std::to_string(mTotal) + " bytes"};
        }
        if (mOptions.progress && std::this_thread::get_id() == mCaller && Clock::now() >= mDue)
        {
            mOptions.progress(done, mTotal);
            mDue = Clock::now() + std::chrono::milliseconds{50};
        }
    }

    void finish()
    {
        mDue = {};
        add(0);
    }

private:
    using Clock = std::chrono::steady_clock;

    TransferOptions const& mOptions;
    std::size_t mTotal;
    std::atomic<std::size_t> mDone{};
    std::thread::id mCaller = std::this_thread::get_id();
    Clock::time_point mDue{};
};

} // namespace tensorhold
