// Loaded into Python by python/torch_pool_worker.py, where it replays a trace on whichever allocator PyTorch has.

#include "replayer.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <cstdio>
#include <exception>

namespace tensorhold::bench
{

namespace caching = c10::cuda::CUDACachingAllocator;

//! A trace, with one of PyTorch's own streams for each of its streams.
class TorchReplay
{
public:
    explicit TorchReplay(char const* path)
        : mTrace{readTrace(path)}
    {
        while (mStreams.size() < mTrace.streamCount)
        {
            mStreams.push_back(c10::cuda::getStreamFromPool());
        }
    }

    [[nodiscard]] std::size_t getPeakLiveBytes() const noexcept
    {
        return mTrace.peakLiveBytes;
    }

    double runPass()
    {
        std::size_t current = 0;
        c10::cuda::CUDAStreamGuard const restoresStream{mStreams[current]};
        return mReplayer.runPass(
            [&](TraceCall const& call)
            {
                if (call.stream != current)
                {
                    current = call.stream;
                    c10::cuda::setCurrentCUDAStream(mStreams[current]);
                }
                return caching::raw_alloc(call.bytes);
            },
            [](void* block, TraceCall const& /*call*/) { caching::raw_delete(block); });
    }

private:
    Trace mTrace;
    cli::Replayer mReplayer{mTrace};
    std::vector<c10::cuda::CUDAStream> mStreams;
};

//! No exception may reach Python's ctypes. This prints one, and returns 0 or null in its place.
template <typename Work>
auto zeroOnFailure(Work const& work) noexcept -> decltype(work())
{
    try
    {
        return work();
    }
    catch (std::exception const& error)
    {
        std::fprintf(stderr, "torchReplay: %s\n", error.what());
        return {};
    }
}

//! Returns null after a failure.
extern "C" TorchReplay* openReplay(char const* path)
{
    return zeroOnFailure([&] { return new TorchReplay{path}; });
}

extern "C" std::size_t getPeakLiveBytes(TorchReplay const* replay)
{
    return replay->getPeakLiveBytes();
}

//! Returns the mean nanoseconds of a call, or 0 after a failure.
extern "C" double runPass(TorchReplay* replay)
{
    return zeroOnFailure([&] { return replay->runPass(); });
}

extern "C" void closeReplay(TorchReplay* replay)
{
    delete replay;
}

} // namespace tensorhold::bench
