#include "tensorhold/device/captureGuard.h"

#include "core/sizeMath.h"
#include "core/spinLock.h"
#include "device/capture.h"
#include "device/context.h"
#include "device/openCaptures.h"
#include "device/steadyCaptures.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <thread>

namespace tensorhold
{
namespace
{

//! A stream whose capture may begin or end at any moment.
struct GuardedStream
{
    CUstream stream{};
    int device{};      //!< -1 if it is not known.
    bool isBlocking{}; //!< Its capture forbids the legacy stream too.
    std::thread::id thread = std::this_thread::get_id();

    [[nodiscard]] bool isOfAnotherThread() const noexcept
    {
        return thread != std::this_thread::get_id();
    }
};

using GuardedStreams = std::map<CaptureGuard const*, GuardedStream>;

//! This lock prefers writers. With std::shared_mutex, busy readers could keep a CaptureGuard waiting for ever.
pthread_rwlock_t gGuardedStreamsLock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

GuardedStreams& guardedStreams()
{
    static auto& all = *new GuardedStreams;
    return all;
}

//! Any one of these does the read lock's job for findStreamId, with one atomic operation in a cache line that other
//! threads seldom touch.
struct alignas(64) QuickLock
{
    SpinLock lock;
};

constexpr int kQuickLockBits = 6;
constinit std::array<QuickLock, std::size_t{1} << kQuickLockBits> gQuickLocks;

//! Waits until nobody reads guardedStreams, and keeps readers out for its life.
class ChangeLock
{
public:
    ChangeLock() noexcept
    {
        pthread_rwlock_wrlock(&gGuardedStreamsLock);
        std::ranges::for_each(gQuickLocks, &SpinLock::lock, &QuickLock::lock);
    }

    ChangeLock(ChangeLock const&) = delete;
    ChangeLock& operator=(ChangeLock const&) = delete;

    ~ChangeLock()
    {
        std::ranges::for_each(gQuickLocks, &SpinLock::unlock, &QuickLock::lock);
        pthread_rwlock_unlock(&gGuardedStreamsLock);
    }
};

GuardedStream describeGuarded(StreamRef stream)
{
    GuardedStream guarded{stream.get(), stream.getDevice()};
    if (isLegacyStream(stream.get()))
    {
        return guarded;
    }
    // Asking a capturing stream for its flags would invalidate its capture, and during a capture the driver itself
    // protects the legacy stream. If this query fails, as on a thread that has no context yet, we assume the worst and
    // leave it to the guarded call to make a context or report the error.
    CUstreamCaptureStatus status{};
    if (driver().streamIsCapturing(stream.get(), &status) != CUDA_SUCCESS)
    {
        guarded.isBlocking = true;
    }
    else if (status == CU_STREAM_CAPTURE_STATUS_NONE)
    {
        unsigned int flags{};
        check(driver().streamGetFlags(stream.get(), &flags), "CaptureGuard: cuStreamGetFlags");
        guarded.isBlocking = (flags & CU_STREAM_NON_BLOCKING) == 0;
        guarded.device = deviceOfStream(stream.get());
    }
    return guarded;
}

bool isInActiveCapture(CUstream stream)
{
    CUstreamCaptureStatus status{};
    return driver().streamIsCapturing(stream, &status) == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

} // namespace

bool findStreamId(CUstream stream, std::uint64_t& id) noexcept
{
    if (isDriverClosed())
    {
        return false;
    }
    auto const first = hashToBits(pthread_self(), kQuickLockBits);
    for (auto const index : {first, first ^ 1, first ^ 2})
    {
        if (auto& lock = gQuickLocks[index].lock; lock.tryLock())
        {
            std::scoped_lock const guard{std::adopt_lock, lock};
            auto const isOfStream = [stream](auto const& entry) { return entry.second.stream == stream; };
            unsigned long long found{};
            // The order matters: asking a capturing stream for its id ruins the capture.
            bool const isFound = std::ranges::none_of(guardedStreams(), isOfStream) && isSurelyNotCapturing(stream)
                && driver().streamGetId(stream, &found) == CUDA_SUCCESS;
            id = found;
            return isFound;
        }
    }
    return false;
}

SteadyCaptures::SteadyCaptures()
{
    static_cast<void>(driver()); // Throws in a forked child, which may have inherited the lock.
    pthread_rwlock_rdlock(&gGuardedStreamsLock);
}

SteadyCaptures::~SteadyCaptures()
{
    pthread_rwlock_unlock(&gGuardedStreamsLock);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it needs the lock that the object stands for
bool SteadyCaptures::forbidsStream(CUstream stream) const noexcept
{
    return std::ranges::any_of(guardedStreams(),
        [stream](auto const& entry)
        {
            auto const& guarded = entry.second;
            // The per-thread handle means another stream on each thread.
            bool const isSame = stream == guarded.stream && stream != CU_STREAM_PER_THREAD;
            return guarded.isOfAnotherThread() && (isLegacyStream(stream) ? guarded.isBlocking : isSame);
        });
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it needs the lock that the object stands for
bool SteadyCaptures::forbidsDevice(int device) const
{
    auto const isAtRisk = [device](auto const& entry)
    {
        auto const& guarded = entry.second;
        return (guarded.device < 0 || guarded.device == device)
            && (guarded.isOfAnotherThread() || isCapturing(guarded.stream));
    };
    return std::ranges::any_of(guardedStreams(), isAtRisk) || hasWatchedCapture(device);
}

CaptureGuard::CaptureGuard(StreamRef stream)
    : mStream{stream.get()}
{
    static_cast<void>(driver());
    auto const guarded = describeGuarded(stream);
    ChangeLock const lock;
    guardedStreams().emplace(this, guarded);
}

CaptureGuard::~CaptureGuard()
{
    if (isDriverInherited())
    {
        return;
    }
    cleanUp(
        [this]
        {
            if (isInActiveCapture(mStream))
            {
                watchCapture(mStream);
            }
        });
    ChangeLock const lock;
    guardedStreams().erase(this);
}

} // namespace tensorhold
