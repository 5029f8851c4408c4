#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace tensorhold::detail::pool
{

//! Another process, which keeps pages of ours mapped between its uses of them.
class PageBorrower
{
public:
    virtual ~PageBorrower() = default;

    //! Has it unmap a page, and waits a bounded time for that. The caller may hold a pool's lock.
    virtual void recall(std::uint64_t serial) noexcept = 0;
};

//! The name under which other processes know a page's memory, and those of them that may have it mapped. The driver
//! frees the memory only once they have all unmapped it. Thread-safe.
class LentPage
{
public:
    //! Never 0, and never that of other memory of this process, as an address or a handle may come to be.
    [[nodiscard]] std::uint64_t getSerial() const noexcept
    {
        return mSerial;
    }

    void addBorrower(std::shared_ptr<PageBorrower> const& borrower)
    {
        std::scoped_lock const lock{mMutex};
        std::erase_if(mBorrowers, [&](auto const& known) { return known.expired() || known.lock() == borrower; });
        mBorrowers.push_back(borrower);
    }

    void recall() noexcept
    {
        std::unique_lock lock{mMutex};
        auto const borrowers = std::move(mBorrowers);
        lock.unlock();
        for (auto const& known : borrowers)
        {
            if (auto const borrower = known.lock())
            {
                borrower->recall(mSerial);
            }
        }
    }

private:
    static inline std::atomic<std::uint64_t> mLastSerial{0};

    std::uint64_t mSerial = ++mLastSerial;
    std::mutex mMutex;
    std::vector<std::weak_ptr<PageBorrower>> mBorrowers;
};

} // namespace tensorhold::detail::pool
