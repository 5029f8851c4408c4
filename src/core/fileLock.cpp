#include "core/fileLock.h"

#include "core/forkSafeMutex.h"

#include <sys/file.h>

#include <cerrno>
#include <vector>

namespace tensorhold
{
namespace
{

//! Lists every FileLock, and is guarded by forkSafeMutex<FileLock>. It is never destroyed, since a lock may outlive the
//! static objects.
std::vector<FileLock*>* gFileLocks = nullptr;

} // namespace

ForkHook const FileLock::kForkHook{closeAllInChild};

FileLock::FileLock(std::string const& path, int flags, int folder)
{
    // The file is opened under the mutex, so that no fork copies a descriptor that is not listed yet.
    std::scoped_lock const guard{forkSafeMutex<FileLock>()};
    if (gFileLocks == nullptr)
    {
        gFileLocks = new std::vector<FileLock*>;
    }
    gFileLocks->push_back(this);
    mDescriptor = Descriptor{openat(folder, path.c_str(), flags | O_CLOEXEC, 0666)};
}

FileLock::~FileLock()
{
    // Unlock it explicitly. Closing would keep the lock while a newly started child still has a copy of the descriptor.
    if (mDescriptor)
    {
        flock(get(), LOCK_UN);
    }
    std::scoped_lock const guard{forkSafeMutex<FileLock>()};
    std::erase(*gFileLocks, this);
}

FileLock::Outcome FileLock::take(int operation) noexcept
{
    while (flock(get(), operation) != 0)
    {
        if (errno != EINTR)
        {
            return errno == EWOULDBLOCK ? Outcome::kBUSY : Outcome::kUNSUPPORTED;
        }
    }
    return Outcome::kHELD;
}

void FileLock::closeAllInChild() noexcept
{
    if (gFileLocks != nullptr)
    {
        for (auto* const lock : *gFileLocks)
        {
            lock->mDescriptor = {};
        }
        gFileLocks->clear();
    }
}

} // namespace tensorhold
