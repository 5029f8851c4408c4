#include "core/forkWatch.h"

#include "core/fail.h"

#include <pthread.h>

#include <atomic>
#include <utility>

namespace tensorhold
{
namespace
{

std::mutex gHookListMutex; //!< Each fork holds it, and takes it before the hooks' mutexes.
ForkHook const* gFirstHook = nullptr;
std::atomic<std::uint64_t> gForkCount{0};

} // namespace

ForkHook::ForkHook(void (*inChild)()) noexcept
    : mInChild{inChild}
{
    enlist();
}

ForkHook::ForkHook(std::mutex& mutex) noexcept
    : mMutex{&mutex}
{
    enlist();
}

std::uint64_t ForkHook::getForkCount() noexcept
{
    return gForkCount.load();
}

void ForkHook::enlist() noexcept
{
    std::scoped_lock const lock{gHookListMutex};
    mNext = std::exchange(gFirstHook, this);
}

int const ForkHook::kHandler = pthread_atfork(beforeFork, afterFork, afterForkInChild);

void ForkHook::beforeFork() noexcept
{
    gHookListMutex.lock();
    for (auto const* hook = gFirstHook; hook != nullptr; hook = hook->mNext)
    {
        if (hook->mMutex != nullptr)
        {
            hook->mMutex->lock();
        }
    }
    ++gForkCount;
}

void ForkHook::afterFork() noexcept
{
    ++gForkCount;
    for (auto const* hook = gFirstHook; hook != nullptr; hook = hook->mNext)
    {
        if (hook->mMutex != nullptr)
        {
            hook->mMutex->unlock();
        }
    }
    gHookListMutex.unlock();
}

void ForkHook::afterForkInChild() noexcept
{
    ++ForkWatch::mProcessDepth;
    afterFork();
    for (auto const* hook = gFirstHook; hook != nullptr; hook = hook->mNext)
    {
        if (hook->mInChild != nullptr)
        {
            hook->mInChild();
        }
    }
}

void failForked(std::string_view operation)
{
    fail("{}: this process was forked, and that belongs to its parent; start it with exec or the \"spawn\" method "
         "instead",
        operation);
}

} // namespace tensorhold
