#include "core/workers.h"
#include "core/environment.h"
#include "core/forkWatch.h"

#include "core/fail.h"
#include "core/hostLimits.h"
#include "tensorhold/core/threads.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

namespace tensorhold
{
namespace
{

using environment::kMostThreads;
constexpr std::size_t kMostByDefault = 16;
constexpr int kSpins = 64;

std::atomic<std::size_t> gChosenLimit{0};
std::atomic<std::size_t> gDefaultLimit{0}; //!< 0 until it is first needed.

//! Room for the 8,192 cores that Linux can have.
using Cores = std::array<cpu_set_t, 8>;

//! Returns the cores that the main thread or this thread may use. This thread's alone would not do, since engines often
//! bind a thread to one core.
Cores processCores()
{
    Cores ofMain{};
    Cores cores{};
    sched_getaffinity(getpid(), sizeof(Cores), ofMain.data());
    sched_getaffinity(0, sizeof(Cores), cores.data());
    CPU_OR_S(sizeof(Cores), cores.data(), cores.data(), ofMain.data());
    return cores;
}

std::size_t findDefaultLimit()
{
    if (auto const threads = environment::kThreads.read())
    {
        return *threads;
    }
    auto const cores = static_cast<std::size_t>(CPU_COUNT_S(sizeof(Cores), processCores().data()));
    return std::clamp<std::size_t>(std::min(cores, readCpuQuota().value_or(cores)), 1, kMostByDefault);
}

//! The pool of worker threads. A caller waits only for workers that have begun its job, never for one to come free. So
//! busy workers can slow other callers down, but not stop them.
class Workers
{
public:
    void run(std::size_t helpers, std::size_t mostWorkers, std::function<void()> const& body)
    {
        Job job{body, helpers};
        std::unique_lock lock{mMutex};
        mJobs.push_back(&job);
        mSeats += helpers;
        mMostWorkers = mostWorkers;
        auto const sleepers = mIdle;
        while (mIdle < mSeats && mCount < mMostWorkers && startWorker())
        {
            ++mCount;
            ++mIdle;
        }
        lock.unlock();
        wake(helpers, sleepers);

        runOnce(job, lock);
        mSeats -= job.seats;
        std::erase(mJobs, &job);
        // Spin first: the other threads are usually about to finish, and sleeping would take longer.
        for (int spins = kSpins; spins > 0 && job.running != 0; --spins)
        {
            lock.unlock();
            sched_yield();
            lock.lock();
        }
        job.ended.wait(lock, [&job] { return job.running == 0; });
        lock.unlock();
        if (job.error)
        {
            std::rethrow_exception(job.error);
        }
    }

    //! Limits the number of workers. Those above the limit end when they finish their current job.
    void keepAtMost(std::size_t workers)
    {
        std::scoped_lock const lock{mMutex};
        mMostWorkers = workers;
        mWork.notify_all();
    }

private:
    struct Job
    {
        std::function<void()> const& body;
        std::size_t seats; //!< Workers that may still join.
        std::size_t running{};
        std::exception_ptr error{};
        std::condition_variable ended{};
    };

    //! Runs the job's body once. Call it with `lock` released; it returns with `lock` held.
    static void runOnce(Job& job, std::unique_lock<std::mutex>& lock)
    {
        std::exception_ptr error;
        try
        {
            job.body();
        }
        catch (...)
        {
            error = std::current_exception();
        }
        lock.lock();
        if (!job.error)
        {
            job.error = std::move(error);
        }
    }

    void wake(std::size_t wanted, std::size_t sleepers)
    {
        if (wanted >= sleepers)
        {
            mWork.notify_all();
            return;
        }
        for (; wanted > 0; --wanted)
        {
            mWork.notify_one();
        }
    }

    //! False where the process may have no more threads; the callers then do the work.
    bool startWorker() noexcept
    {
        // The worker inherits this signal mask. It blocks all but the signals of faults, since a fault whose signal is
        // blocked kills the process without running its handler.
        sigset_t blocked;
        sigset_t previous;
        sigfillset(&blocked);
        for (int const fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
        {
            sigdelset(&blocked, fault);
        }
        auto const entry = [](void* self) -> void*
        {
            static_cast<Workers*>(self)->serve();
            return nullptr;
        };
        pthread_t thread{};
        pthread_sigmask(SIG_SETMASK, &blocked, &previous);
        bool const started = pthread_create(&thread, nullptr, entry, this) == 0;
        pthread_sigmask(SIG_SETMASK, &previous, nullptr);
        if (started)
        {
            pthread_setaffinity_np(thread, sizeof(Cores), processCores().data());
            pthread_detach(thread);
        }
        return started;
    }

    void serve()
    {
        pthread_setname_np(pthread_self(), "tensorhold");
        std::unique_lock lock{mMutex};
        while (true)
        {
            mWork.wait(lock, [this] { return mSeats > 0 || mCount > mMostWorkers; });
            --mIdle;
            if (mCount > mMostWorkers)
            {
                --mCount;
                mWork.notify_all(); // This worker may have been woken for a job, so wake the others in its place.
                return;
            }
            // The job with the fewest workers, so that concurrent callers share them evenly.
            auto& job = **std::ranges::min_element(
                mJobs, {}, [](Job const* other) { return other->seats > 0 ? other->running : kMostThreads; });
            --job.seats;
            --mSeats;
            ++job.running;
            lock.unlock();
            runOnce(job, lock);
            ++mIdle;
            if (--job.running == 0)
            {
                // Notify under the lock, since the caller destroys the job as soon as it wakes.
                job.ended.notify_one();
            }
        }
    }

    std::mutex mMutex; //!< Guards all below, and the jobs.
    std::condition_variable mWork;
    std::vector<Job*> mJobs;
    std::size_t mSeats{}; //!< The sum of `seats` over mJobs.
    std::size_t mCount{};
    std::size_t mIdle{};
    std::size_t mMostWorkers{};
};

//! Never destroyed, so that workers may sleep through exit and static objects may use them.
std::atomic<Workers*> gWorkers{nullptr};

//! Runs in a forked child, which has none of the threads and may have inherited a held lock. The child may also be
//! given other cores.
void forgetWorkers()
{
    gWorkers = nullptr;
    gDefaultLimit = 0;
}

ForkHook const kWorkersForkHook{forgetWorkers};

Workers& workers()
{
    auto* current = gWorkers.load();
    if (current == nullptr)
    {
        if (auto fresh = std::make_unique<Workers>(); gWorkers.compare_exchange_strong(current, fresh.get()))
        {
            current = fresh.release();
        }
    }
    return *current;
}

} // namespace

std::size_t getThreadLimit()
{
    if (auto const chosen = gChosenLimit.load(); chosen != 0)
    {
        return chosen;
    }
    auto const known = gDefaultLimit.load();
    return known != 0 ? known : gDefaultLimit = findDefaultLimit();
}

void setThreadLimit(std::size_t threads)
{
    if (threads > kMostThreads)
    {
        fail("setThreadLimit: {} threads are more than the most, {}", threads, kMostThreads);
    }
    if (threads == 0)
    {
        gDefaultLimit = findDefaultLimit();
    }
    gChosenLimit = threads;
    workers().keepAtMost(getThreadLimit() - 1);
}

void runOnThreads(std::size_t threads, std::function<void()> const& body)
{
    auto const limit = threads > 1 ? getThreadLimit() : 1;
    if (limit == 1)
    {
        body();
        return;
    }
    workers().run(std::min(threads, limit) - 1, limit - 1, body);
}

void parallelFor(std::size_t count, std::function<void(std::size_t)> const& task)
{
    std::atomic<std::size_t> next{0};
    auto const takeTasks = [&]
    {
        try
        {
            for (auto index = next++; index < count; index = next++)
            {
                task(index);
            }
        }
        catch (...)
        {
            next = count;
            throw;
        }
    };
    runOnThreads(count, std::cref(takeTasks));
}

} // namespace tensorhold
