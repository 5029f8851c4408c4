// Only compiled: the target must bring all that nvcc needs for the headers, C++20 included.
#include <tensorhold/runtime/bufferManager.h>

__global__ void clear(float* values)
{
    values[threadIdx.x] = 0;
}

void launchClear(tensorhold::ITensor& tensor, tensorhold::CudaStream const& stream)
{
    clear<<<1, tensor.getSize(), 0, stream.get()>>>(tensorhold::bufferCast<float>(tensor));
}
