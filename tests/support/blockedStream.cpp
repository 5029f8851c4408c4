#include "support/blockedStream.h"

#include "support/gpu.h"
#include "support/internal.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <span>
#include <stdexcept>
#include <thread>

namespace tensorhold::test
{
namespace
{

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kTimeBound{20};
constexpr std::size_t kMostGates = std::size_t{1} << 18;

//! One word for each gate, used once, since a stream may read it after its gate is gone. A gate waits on memory
//! because a blocked host function can hold up those of other streams.
std::span<std::uint32_t> gFlags;
std::atomic<std::size_t> gNextFlag{0};

std::uint32_t& takeFlag()
{
    auto const index = gNextFlag++;
    if (index >= gFlags.size())
    {
        throw std::length_error{"StreamGate: a program may make " + std::to_string(gFlags.size()) + " gates"};
    }
    return gFlags[index];
}

std::shared_ptr<CudaStream> makeStream()
{
    Unobtrusive const scope;
    return std::make_shared<CudaStream>();
}

} // namespace

void prepareGates()
{
    void* memory = nullptr;
    require(cuMemHostAlloc(
        &memory, kMostGates * sizeof(std::uint32_t), CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    gFlags = {static_cast<std::uint32_t*>(memory), kMostGates};
    std::ranges::fill(gFlags, 0);
}

class StreamGate::Impl
{
public:
    explicit Impl(CUstream stream)
        : mFlag{takeFlag()}
    {
        Unobtrusive const scope;
        require(cuStreamWaitValue32(stream, devicePointer(&mFlag), 1, CU_STREAM_WAIT_VALUE_EQ));
        mWatchdog = std::jthread{[this] { watch(); }};
    }

    void open() const noexcept
    {
        std::atomic_ref{mFlag}.store(1, std::memory_order_release);
    }

    [[nodiscard]] bool isOpen() const noexcept
    {
        return std::atomic_ref{mFlag}.load(std::memory_order_acquire) == 1;
    }

    void openAfter(Clock::duration delay)
    {
        std::scoped_lock const lock{mMutex};
        mDeadline = Clock::now() + delay;
        mPlanned = true;
        mChanged.notify_one();
    }

private:
    void watch()
    {
        std::unique_lock lock{mMutex};
        while (Clock::now() < mDeadline)
        {
            mChanged.wait_until(lock, Clock::time_point{mDeadline});
        }
        EXPECT_TRUE(mPlanned) << "a stream was still held up after " << kTimeBound.count()
                              << " s: something waits for it";
        open();
    }

    std::uint32_t& mFlag;
    std::mutex mMutex;
    std::condition_variable mChanged;
    Clock::time_point mDeadline = Clock::now() + kTimeBound;
    bool mPlanned = false;
    std::jthread mWatchdog;
};

StreamGate::StreamGate(StreamRef stream)
    : mImpl{std::make_unique<Impl>(stream.get())}
{
}

StreamGate::~StreamGate()
{
    release();
}

void StreamGate::release()
{
    mImpl->open();
    mImpl->openAfter({});
}

void StreamGate::releaseAfter(std::chrono::milliseconds delay)
{
    mImpl->openAfter(delay);
}

bool StreamGate::isReleased() const
{
    return mImpl->isOpen();
}

BlockedStream::BlockedStream()
    : mStream{makeStream()}
    , mGate{*mStream}
{
}

BlockedStream::~BlockedStream()
{
    release();
    Unobtrusive const scope;
    EXPECT_EQ(cuStreamSynchronize(get()), CUDA_SUCCESS);
}

} // namespace tensorhold::test
