#pragma once

#include "memory/runtime/tagTable.h"

#include <cstdint>
#include <span>
#include <thread>

namespace tensorhold
{

//! Throws Error if the tag sleeps, and waits if a wake on a stream is still filling its memory.
void requireTagAwake(char const* operation, TagId tag);

//! Covers a call from its check that memory is awake until all its work on that memory is queued, so that no sleep on
//! another thread falls in between. It takes a lock only in a process that has a sleepable tag.
class AwakeScope
{
public:
    //! Throws as checkAwake. `addresses` must outlive the scope.
    AwakeScope(char const* operation, std::span<void const* const> addresses)
        : mAddresses{addresses}
    {
        if (gHasSleepableTag.load(std::memory_order_relaxed)) [[unlikely]]
        {
            open(operation);
        }
    }

    AwakeScope(AwakeScope const&) = delete;
    AwakeScope& operator=(AwakeScope const&) = delete;

    ~AwakeScope()
    {
        if (mSerial != 0) [[unlikely]]
        {
            close();
        }
    }

    //! Throws Error if this thread has a scope open, as in a load's progress callback.
    static void refuseWithin(char const* operation);

    //! Blocks until the scopes that are open now on the tag's memory have ended.
    static void awaitAll(TagId tag);

private:
    void open(char const* operation);
    void close() noexcept;

    std::span<void const* const> mAddresses;
    std::uint64_t mSerial{};
    std::thread::id mThread;
};

} // namespace tensorhold
