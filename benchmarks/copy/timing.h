#pragma once

#include "support/checkCuda.h"

#include <chrono>
#include <functional>
#include <vector>

namespace tensorhold::bench
{

//! Does some work, and returns the seconds that one unit of it took.
using Sampler = std::function<double()>;
using Samples = std::vector<double>;

//! How many repeats lie between the two events of a sample on the GPU.
inline constexpr int kQueuedRepeats = 8;

template <typename Work>
[[nodiscard]] double secondsOf(Work const& work)
{
    auto const start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
}

//! The wall time of `calls` calls and one synchronisation, for each call.
template <typename Work>
[[nodiscard]] Sampler byWallClock(cudaStream_t stream, Work work, int calls = 1)
{
    auto const batch = [=]
    {
        for (int call = 0; call < calls; ++call)
        {
            work();
        }
        checkCuda(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
    };
    return [=] { return secondsOf(batch) / calls; };
}

//! The GPU's time for each of several queued calls.
[[nodiscard]] Sampler byEvents(cudaStream_t stream, std::function<void()> const& work);

//! Samples each contender once a round, for at least `rounds` rounds and `seconds`. Each takes its turn to go first.
[[nodiscard]] std::vector<Samples> interleave(std::vector<Sampler> const& contenders, int rounds, double seconds = 0);

//! In GB/s.
[[nodiscard]] inline double rateOf(std::size_t bytes, double seconds)
{
    return static_cast<double>(bytes) / seconds / 1e9;
}

} // namespace tensorhold::bench
