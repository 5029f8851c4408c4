#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace tensorhold::bench
{

inline void checkCuda(cudaError_t result, char const* operation)
{
    if (result != cudaSuccess)
    {
        throw std::runtime_error{std::string{operation} + ": " + cudaGetErrorString(result)};
    }
}

} // namespace tensorhold::bench
