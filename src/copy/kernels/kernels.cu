// Compiled to a fatbin that the library embeds. kernelNames.h lists the entry points.

#include "copy/kernels/items.h"
#include "copy/kernels/transpose.h"

using namespace tensorhold::kernels;

#define TENSORHOLD_KERNEL_WITH(residentBlocks, name, Arguments)            \
    extern "C" __global__ void __launch_bounds__(kThreads, residentBlocks) \
        name(__grid_constant__ Arguments const arguments)
#define TENSORHOLD_KERNEL(name, Arguments) TENSORHOLD_KERNEL_WITH(4, name, Arguments)

namespace
{

__device__ Thread thisThread()
{
    return {threadIdx.x, blockIdx.x, gridDim.x};
}

template <bool kAligned>
__device__ void runTiles(TransposeArguments<kAligned> const& arguments)
{
    __shared__ __align__(16) std::byte shared[kTileBytes<kAligned>];
    transpose(arguments, blockIdx.x, gridDim.x, shared,
        [](auto const& phase)
        {
            phase(threadIdx.x);
            __syncthreads();
        });
}

} // namespace

TENSORHOLD_KERNEL(tensorholdCopy, WordArguments)
{
    run(arguments, thisThread());
}

TENSORHOLD_KERNEL(tensorholdFill, FillArguments)
{
    run(arguments, thisThread());
}

TENSORHOLD_KERNEL(tensorholdConvert, ConvertArguments)
{
    run(arguments, thisThread());
}

TENSORHOLD_KERNEL(tensorholdCopyFewBlocks, FewBlockArguments)
{
    run(arguments, thisThread());
}

TENSORHOLD_KERNEL(tensorholdCopyManyBlocks, ManyBlockArguments)
{
    run(arguments, thisThread());
}

TENSORHOLD_KERNEL(tensorholdTranspose, TransposeArguments<true>)
{
    runTiles(arguments);
}

// Its loads are narrow, so it needs more blocks at once to keep the memory busy. Only 4 fit on sm_75.
#if __CUDA_ARCH__ >= 800
constexpr int kUnalignedBlocks = 6;
#else
constexpr int kUnalignedBlocks = 4;
#endif

TENSORHOLD_KERNEL_WITH(kUnalignedBlocks, tensorholdTransposeUnaligned, TransposeArguments<false>)
{
    runTiles(arguments);
}
