// Compiled to a fatbin that the library embeds. kernelNames.h lists the entry points.

#include "copy/kernels/fingerprint.h"
#include "copy/kernels/items.h"
#include "copy/kernels/pack.h"
#include "copy/kernels/transpose.h"
#include "copy/kernels/unpack.h"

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

//! Runs one phase of a block's work on all its threads.
struct Together
{
    template <typename Phase>
    __device__ void operator()(Phase const& phase) const
    {
        phase(threadIdx.x);
        __syncthreads();
    }
};

template <typename Arguments>
__device__ void runInPhases(Arguments const& arguments)
{
    __shared__ typename Arguments::Shared shared;
    runTogether(arguments, blockIdx.x, shared, Together{});
}

template <bool kAligned>
__device__ void runTiles(TransposeArguments<kAligned> const& arguments)
{
    __shared__ __align__(16) std::byte shared[kTileBytes<kAligned>];
    transpose(arguments, blockIdx.x, gridDim.x, shared, Together{});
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

TENSORHOLD_KERNEL(tensorholdPack, PackArguments)
{
    runInPhases(arguments);
}

TENSORHOLD_KERNEL(tensorholdUnpack, UnpackArguments)
{
    runInPhases(arguments);
}

// Its sums need more registers than four blocks would leave it.
TENSORHOLD_KERNEL_WITH(2, tensorholdFingerprint, FingerprintArguments)
{
    runInPhases(arguments);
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
