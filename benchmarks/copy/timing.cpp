#include "timing.h"

#include "tensorhold/device/cudaEvent.h"

namespace tensorhold::bench
{

Sampler byEvents(cudaStream_t stream, std::function<void()> const& work)
{
    return [=]
    {
        CudaEvent const start{static_cast<unsigned>(cudaEventDefault)};
        CudaEvent const stop{static_cast<unsigned>(cudaEventDefault)};
        // This untimed call keeps the GPU busy while the timed ones are queued.
        work();
        checkCuda(cudaEventRecord(start.get(), stream), "cudaEventRecord");
        for (int repeat = 0; repeat < kQueuedRepeats; ++repeat)
        {
            work();
        }
        checkCuda(cudaEventRecord(stop.get(), stream), "cudaEventRecord");
        checkCuda(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
        float milliseconds = 0;
        checkCuda(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "cudaEventElapsedTime");
        return milliseconds / 1e3 / kQueuedRepeats;
    };
}

std::vector<Samples> interleave(std::vector<Sampler> const& contenders, int rounds, double seconds)
{
    std::vector<Samples> samples(contenders.size());
    auto const end = std::chrono::steady_clock::now() + std::chrono::duration<double>{seconds};
    for (int round = 0; round < rounds || std::chrono::steady_clock::now() < end; ++round)
    {
        for (std::size_t turn = 0; turn < contenders.size(); ++turn)
        {
            auto const index = (round + turn) % contenders.size();
            samples[index].push_back(contenders[index]());
        }
    }
    return samples;
}

} // namespace tensorhold::bench
