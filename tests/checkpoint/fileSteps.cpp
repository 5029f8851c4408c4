#include "checkpoint/fileSteps.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>

namespace tensorhold::test
{
namespace
{

thread_local AtFileStep* gAtFileStep = nullptr;

} // namespace

AtFileStep::AtFileStep(int step, std::function<void()> action)
    : mStepsLeft{step}
    , mAction{std::move(action)}
{
    gAtFileStep = this;
}

AtFileStep::~AtFileStep()
{
    gAtFileStep = nullptr;
}

void AtFileStep::countStep()
{
    if (gAtFileStep != nullptr && gAtFileStep->mStepsLeft-- == 0)
    {
        gAtFileStep->mAction();
    }
}

} // namespace tensorhold::test

using tensorhold::test::AtFileStep;

extern "C" int flock(int descriptor, int operation) noexcept
{
    AtFileStep::countStep();
    if (tensorhold::test::gLacksFileLocks)
    {
        errno = ENOSYS;
        return -1;
    }
    return static_cast<int>(syscall(SYS_flock, descriptor, operation));
}

//! What a killed process wrote is kept without it, so the thousands of saves here need not wait for the disk.
extern "C" int fsync(int /*descriptor*/)
{
    AtFileStep::countStep();
    return 0;
}

extern "C" ssize_t pread(int descriptor, void* bytes, std::size_t count, off_t offset)
{
    AtFileStep::countStep();
    iovec const whole{bytes, count};
    return preadv(descriptor, &whole, 1, offset);
}

extern "C" int renameat(int fromFolder, char const* from, int toFolder, char const* to) noexcept
{
    AtFileStep::countStep();
    return static_cast<int>(syscall(SYS_renameat, fromFolder, from, toFolder, to));
}

extern "C" int unlinkat(int folder, char const* path, int flags) noexcept
{
    AtFileStep::countStep();
    return static_cast<int>(syscall(SYS_unlinkat, folder, path, flags));
}

extern "C" int openat(int folder, char const* path, int flags, ...)
{
    std::va_list rest;
    va_start(rest, flags);
    auto const mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (tensorhold::test::gProtectsExistingFiles && (flags & (O_CREAT | O_EXCL)) == O_CREAT
        && faccessat(folder, path, F_OK, 0) == 0)
    {
        errno = EACCES;
        return -1;
    }
    return static_cast<int>(syscall(SYS_openat, folder, path, flags, mode));
}
