#pragma once

// Kernels keep their logic in functions with this mark, so that the host and the tests' driver run the same code.
#ifdef __CUDACC__
#define TENSORHOLD_HOST_DEVICE __host__ __device__ __forceinline__
#define TENSORHOLD_UNROLL _Pragma("unroll")
#define TENSORHOLD_NO_UNROLL _Pragma("unroll 1")
#else
#define TENSORHOLD_HOST_DEVICE inline
#define TENSORHOLD_UNROLL
#define TENSORHOLD_NO_UNROLL
#endif
