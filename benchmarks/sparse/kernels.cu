#include "sparse/kernels.h"
#include "support/checkCuda.h"

#include <cuda_runtime.h>

#include <cstdint>
#include <thread>

namespace tensorhold::bench
{
namespace
{

constexpr int kThreads = 256;

__device__ std::uint64_t nanosecondsNow()
{
    std::uint64_t now{};
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void spin(std::uint64_t nanoseconds)
{
    for (auto const start = nanosecondsNow(); nanosecondsNow() - start < nanoseconds;)
    {
    }
}

//! Keeps the compiler from dropping the loads of readAll.
__device__ unsigned gSink;

__global__ void readAll(uint4 const* words, std::size_t count)
{
    unsigned bits = 0;
    auto const step = std::size_t{gridDim.x} * blockDim.x;
#pragma unroll 4
    for (auto index = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; index < count; index += step)
    {
        auto const word = words[index];
        bits |= word.x | word.y | word.z | word.w;
    }
    if (bits != 0)
    {
        gSink = bits;
    }
}

cudaStream_t getStream()
{
    static auto* const stream = []
    {
        cudaStream_t made{};
        checkCuda(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
        return made;
    }();
    return stream;
}

//! The most thread blocks of `kernel` that run at once.
template <typename Kernel>
int countResidentBlocks(Kernel kernel)
{
    int multiprocessors{};
    int blocks{};
    checkCuda(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0), "cudaDeviceGetAttribute");
    checkCuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, kThreads, 0), "cudaOccupancy");
    return multiprocessors * blocks;
}

} // namespace

bool canLaunchKernels()
{
    spin<<<1, 1>>>(0);
    return cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess;
}

void startSpinning(std::chrono::milliseconds time, bool fillsDevice)
{
    spin<<<fillsDevice ? countResidentBlocks(spin) : 1, fillsDevice ? kThreads : 1, 0, getStream()>>>(
        std::chrono::nanoseconds{time}.count());
    checkCuda(cudaGetLastError(), "launching spin");
    // Ample for a launch on an idle device.
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
}

bool finishSpinning()
{
    bool const wasRunning = cudaStreamQuery(getStream()) == cudaErrorNotReady;
    checkCuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    return wasRunning;
}

double measureReadRate(void const* data, std::size_t bytes)
{
    auto const blocks = countResidentBlocks(readAll);
    cudaEvent_t start{};
    cudaEvent_t end{};
    checkCuda(cudaEventCreate(&start), "cudaEventCreate");
    checkCuda(cudaEventCreate(&end), "cudaEventCreate");
    checkCuda(cudaEventRecord(start, getStream()), "cudaEventRecord");
    readAll<<<blocks, kThreads, 0, getStream()>>>(static_cast<uint4 const*>(data), bytes / sizeof(uint4));
    checkCuda(cudaGetLastError(), "launching readAll");
    checkCuda(cudaEventRecord(end, getStream()), "cudaEventRecord");
    checkCuda(cudaEventSynchronize(end), "cudaEventSynchronize");
    float milliseconds{};
    checkCuda(cudaEventElapsedTime(&milliseconds, start, end), "cudaEventElapsedTime");
    checkCuda(cudaEventDestroy(start), "cudaEventDestroy");
    checkCuda(cudaEventDestroy(end), "cudaEventDestroy");
    return static_cast<double>(bytes) / milliseconds / 1e6;
}

} // namespace tensorhold::bench
