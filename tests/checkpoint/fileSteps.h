#pragma once

#include <functional>

namespace tensorhold::test
{

//! Calls `action` once, just before this thread's step number `step` on files, counted from 0. The steps are the calls
//! of `flock`, `fsync`, `pread`, `renameat` and `unlinkat`, which this program defines in place of the C library's.
class AtFileStep
{
public:
    AtFileStep(int step, std::function<void()> action);
    AtFileStep(AtFileStep const&) = delete;
    AtFileStep& operator=(AtFileStep const&) = delete;
    ~AtFileStep();

    [[nodiscard]] bool wasReached() const noexcept
    {
        return mStepsLeft < 0;
    }

    static void countStep();

private:
    int mStepsLeft;
    std::function<void()> mAction;
};

//! While it is true, this thread's `flock` fails as on a file system without locks.
inline thread_local bool gLacksFileLocks = false;

//! While it is true, this thread's `openat` refuses O_CREAT for a file that exists, as fs.protected_regular does for
//! another user's file in a sticky folder.
inline thread_local bool gProtectsExistingFiles = false;

} // namespace tensorhold::test
