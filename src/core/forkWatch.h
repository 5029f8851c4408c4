#pragma once

#include <cstdint>
#include <mutex>
#include <string_view>

// The library has one fork handler. An object that a child must not use has a ForkWatch. State of the whole process has
// a ForkHook, or a forkSafeMutex, which is built on one.

namespace tensorhold
{

//! Tells a child process that it has inherited an object, whose memory, descriptors and locks are the parent's.
class ForkWatch
{
public:
    [[nodiscard]] bool isInherited() const noexcept
    {
        return mDepth != mProcessDepth;
    }

private:
    friend class ForkHook;

    //! The number of forks that led to this process. It changes only in a new child, which has one thread.
    static inline std::uint32_t mProcessDepth = 0;

    std::uint32_t mDepth = mProcessDepth;
};

//! Takes part in every fork. Define it at namespace scope: a fork could catch another thread inside the initialisation
//! of a local static, and the child would then wait for that for ever.
class ForkHook
{
public:
    //! `inChild` runs in each new child, before `fork` returns there.
    explicit ForkHook(void (*inChild)()) noexcept;
    //! Each fork holds `mutex`, so a child finds it unlocked and the state behind it whole.
    explicit ForkHook(std::mutex& mutex) noexcept;
    ForkHook(ForkHook const&) = delete;
    ForkHook& operator=(ForkHook const&) = delete;

    //! Rises just before a fork, and again just after it. So two equal readings have no fork between them.
    [[nodiscard]] static std::uint64_t getForkCount() noexcept;

private:
    void enlist() noexcept;
    static void beforeFork() noexcept;
    static void afterFork() noexcept;
    static void afterForkInChild() noexcept;
    static int const kHandler;

    void (*mInChild)() = nullptr;
    std::mutex* mMutex = nullptr;
    ForkHook const* mNext = nullptr;
};

//! Throws Error, for a child that has reached for something of its parent's.
[[noreturn]] void failForked(std::string_view operation);

} // namespace tensorhold
