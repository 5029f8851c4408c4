#pragma once

#include "core/descriptor.h"
#include "core/forkWatch.h"

#include <fcntl.h>

#include <string>

namespace tensorhold
{

//! An open file on which to take an `flock`. The lock ends with this object or with its process: a forked child closes
//! its copy of the descriptor, which would keep the lock for as long as the child lives.
class FileLock
{
public:
    enum class Outcome
    {
        kHELD,
        kBUSY,
        kUNSUPPORTED, //!< The file system has no locks.
    };

    //! The arguments are those of `openat`. If that fails, the object is false and `errno` says why.
    FileLock(std::string const& path, int flags, int folder = AT_FDCWD);
    FileLock(FileLock const&) = delete;
    FileLock& operator=(FileLock const&) = delete;
    ~FileLock();

    //! `operation` is that of `flock`.
    Outcome take(int operation) noexcept;

    [[nodiscard]] int get() const noexcept
    {
        return mDescriptor.get();
    }

    explicit operator bool() const noexcept
    {
        return static_cast<bool>(mDescriptor);
    }

private:
    static void closeAllInChild() noexcept;
    static ForkHook const kForkHook;

    Descriptor mDescriptor;
};

} // namespace tensorhold
