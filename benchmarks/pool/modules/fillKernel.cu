#include "support/checkCuda.h"

#include <algorithm>

namespace tensorhold::bench
{
namespace
{

constexpr unsigned kThreads = 256;
constexpr std::size_t kMostThreadBlocks = 4096;

//! Every allocator aligns its blocks well enough for uint4.
__global__ void fill(void* block, std::size_t bytes)
{
    auto const first = std::size_t{blockIdx.x} * kThreads + threadIdx.x;
    auto const words = bytes / sizeof(uint4);
    for (auto word = first; word < words; word += std::size_t{gridDim.x} * kThreads)
    {
        static_cast<uint4*>(block)[word] = make_uint4(1, 2, 3, 4);
    }
    if (first < bytes % sizeof(uint4))
    {
        static_cast<char*>(block)[words * sizeof(uint4) + first] = 5;
    }
}

} // namespace

extern "C" void fillBlock(void* block, std::size_t bytes, cudaStream_t stream)
{
    auto const threadBlocks = std::min(bytes / (kThreads * sizeof(uint4)) + 1, kMostThreadBlocks);
    fill<<<static_cast<unsigned>(threadBlocks), kThreads, 0, stream>>>(block, bytes);
    checkCuda(cudaGetLastError(), "launching the fill kernel");
}

} // namespace tensorhold::bench
