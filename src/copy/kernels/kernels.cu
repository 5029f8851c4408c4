// Compiled to a fatbin that the library embeds. kernelNames.h lists the entry points.

#include "copy/kernels/items.h"
#include "copy/kernels/transpose.h"

using namespace tensorhold::kernels;

#define TENSORHOLD_KERNEL(name, Arguments) \
    extern "C" __global__ void __launch_bounds__(kThreads, 4) name(__grid_constant__ Arguments const arguments)

namespace
{

__device__ Thread thisThread()
{
    return {threadIdx.x, blockIdx.x, gridDim.x};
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

TENSORHOLD_KERNEL(tensorholdTranspose, TransposeArguments)
{
    __shared__ __align__(16) std::byte shared[kTileBytes];
    transpose(arguments, blockIdx.x, gridDim.x, shared,
        [](auto const& phase)
        {
            phase(threadIdx.x);
            __syncthreads();
        });
}
