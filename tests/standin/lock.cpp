#include "standin/state.h"

#include <mutex>

// ThreadSanitizer's annotations. They are null unless its runtime is loaded.
// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C"
{
    [[gnu::weak]] void AnnotateIgnoreSyncBegin(char const* file, int line);
    [[gnu::weak]] void AnnotateIgnoreSyncEnd(char const* file, int line);
    [[gnu::weak]] void AnnotateIgnoreWritesBegin(char const* file, int line);
    [[gnu::weak]] void AnnotateIgnoreWritesEnd(char const* file, int line);
    [[gnu::weak]] void __tsan_acquire(void* token);
    [[gnu::weak]] void __tsan_release(void* token);
}
#pragma GCC visibility pop

// NOLINTEND(readability-identifier-naming)

namespace tensorhold::standin
{
namespace
{

constinit std::mutex gMutex;

bool isSanitized() noexcept
{
    return __tsan_acquire != nullptr;
}

void hide()
{
    if (isSanitized())
    {
        AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__); // Covers reads too.
    }
}

void show()
{
    if (isSanitized())
    {
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
        AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
    }
}

} // namespace

Lock::Lock()
{
    hide();
    gMutex.lock();
}

Lock::~Lock()
{
    gMutex.unlock();
    show();
}

Observed::Observed()
{
    show();
}

Observed::~Observed()
{
    hide();
}

void publish(void* token)
{
    if (isSanitized())
    {
        Observed const observed;
        __tsan_release(token);
    }
}

void observe(void* token)
{
    if (isSanitized())
    {
        Observed const observed;
        __tsan_acquire(token);
    }
}

void wait(std::condition_variable& condition)
{
    std::unique_lock lock{gMutex, std::adopt_lock};
    condition.wait(lock);
    lock.release();
}

bool waitFor(std::condition_variable& condition, std::chrono::microseconds time)
{
    std::unique_lock lock{gMutex, std::adopt_lock};
    auto const status = condition.wait_for(lock, time);
    lock.release();
    return status == std::cv_status::no_timeout;
}

void runCallback(CUhostFn function, void* argument)
{
    gMutex.unlock();
    {
        Observed const observed;
        function(argument);
    }
    gMutex.lock();
}

} // namespace tensorhold::standin
