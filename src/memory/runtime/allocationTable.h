#pragma once

#include "memory/runtime/addressMap.h"

#include <functional>
#include <mutex>

namespace tensorhold
{

//! Throws Error, for a free of something that `owner` has not handed out.
[[noreturn]] void failNotLive(char const* owner, void const* address);

//! The live allocations or registrations that one owner has made with the driver. Knowing them lets a bad free be
//! refused before it reaches the driver, which may since have given the address to someone else. Thread-safe.
//! Invariant: no two allocations overlap. Never destroy a table, so that static buffers can be freed at exit.
class AllocationTable
{
public:
    explicit AllocationTable(char const* owner)
        : mOwner{owner}
    {
    }

    //! `release` gives the memory back. It is called at once if this throws, and may be called again if it throws.
    template <typename Release>
    void add(void const* address, std::size_t bytes, Release const& release)
    {
        try
        {
            std::scoped_lock const lock{mMutex};
            mReleases.insert({toAddress(address), toAddress(address) + bytes}, release);
        }
        catch (...)
        {
            release();
            throw;
        }
    }

    //! Releases what begins at `address` once nothing uses it. Throws Error if nothing live begins there. Does nothing
    //! once the driver is closed.
    void free(void const* address);

    void validate() const
    {
        std::scoped_lock const lock{mMutex};
        mReleases.validate();
    }

private:
    char const* mOwner;
    mutable std::mutex mMutex;
    AddressMap<std::function<void()>> mReleases;
};

} // namespace tensorhold
