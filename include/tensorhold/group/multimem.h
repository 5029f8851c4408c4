#pragma once

#include "tensorhold/group/teamPointer.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstddef>
#include <cstring>
#include <type_traits>

//! \file
//! The `multimem` instructions, which exist from sm_90 on. inKernel.h chooses between them and their fallbacks.

namespace tensorhold
{

//! 16 bytes, the most that one instruction moves. Indices into a tensor count these.
template <typename T>
struct alignas(16) Packet
{
    static constexpr int kCount = 16 / sizeof(T);

    T values[kCount];
};

namespace detail
{

template <typename T, typename... Choices>
inline constexpr bool kIsOneOf = (std::is_same_v<T, Choices> || ...);

template <typename T>
inline constexpr bool kIsFp8 = kIsOneOf<T, __nv_fp8_e4m3, __nv_fp8_e5m2>;

#ifdef __CUDA_ARCH_FEAT_SM100_ALL
inline constexpr bool kSumsFp8 = true;
#else
inline constexpr bool kSumsFp8 = false;
#endif

} // namespace detail

namespace multimem
{

//! Whether `add` takes this type: float, double and the integers of 32 or 64 bits.
template <typename T>
inline constexpr bool kCanAdd = detail::kIsOneOf<T, float, double> || (std::is_integral_v<T> && sizeof(T) >= 4);

//! Whether `loadSum` takes this type: those of kCanAdd, the 16-bit floats and FP8.
template <typename T>
inline constexpr bool kCanSum = kCanAdd<T> || detail::kIsOneOf<T, __half, __nv_bfloat16> || detail::kIsFp8<T>;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900

//! Writes every rank's copy.
template <typename T>
__device__ void store(MulticastPointer<T> base, std::size_t index, Packet<T> const& packet)
{
    std::uint32_t bits[4];
    memcpy(bits, &packet, sizeof(bits));
    // The instruction has no form for untyped vectors, and moves floats bit for bit.
    asm volatile(
        "multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(base.address + index * Packet<T>::kCount),
        "r"(bits[0]), "r"(bits[1]), "r"(bits[2]), "r"(bits[3])
        : "memory");
}

#define TENSORHOLD_SUM_VECTOR(form)                                                           \
    asm volatile("multimem.ld_reduce.relaxed.sys.global.add." form " {%0, %1, %2, %3}, [%4];" \
                 : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3])                 \
                 : "l"(address)                                                               \
                 : "memory")
#define TENSORHOLD_SUM_SCALARS(form, kind)                                      \
    for (int item = 0; item < Packet<T>::kCount; ++item)                        \
    asm volatile("multimem.ld_reduce.relaxed.sys.global.add." form " %0, [%1];" \
                 : kind(sum.values[item])                                       \
                 : "l"(address + item)                                          \
                 : "memory")

//! The sum over every rank's copy. 16-bit floats are added as float, and FP8, which needs sm_100a, as half.
template <typename T>
__device__ Packet<T> loadSum(MulticastPointer<T> base, std::size_t index)
{
    static_assert(kCanSum<T> && (detail::kSumsFp8 || !detail::kIsFp8<T>));
    auto const* const address = base.address + index * Packet<T>::kCount;
    Packet<T> sum;
    if constexpr (std::is_same_v<T, double>)
    {
        TENSORHOLD_SUM_SCALARS("f64", "=d");
    }
    else if constexpr (std::is_integral_v<T> && sizeof(T) == 8)
    {
        TENSORHOLD_SUM_SCALARS("u64", "=l"); // There is no signed form, and the bits are the same.
    }
    else if constexpr (std::is_integral_v<T>)
    {
        TENSORHOLD_SUM_SCALARS("u32", "=r");
    }
    else
    {
        std::uint32_t bits[4];
        if constexpr (std::is_same_v<T, float>)
        {
            TENSORHOLD_SUM_VECTOR("v4.f32");
        }
        else if constexpr (std::is_same_v<T, __half>)
        {
            TENSORHOLD_SUM_VECTOR("acc::f32.v4.f16x2");
        }
        else if constexpr (std::is_same_v<T, __nv_bfloat16>)
        {
            TENSORHOLD_SUM_VECTOR("acc::f32.v4.bf16x2");
        }
        else if constexpr (std::is_same_v<T, __nv_fp8_e4m3>)
        {
            TENSORHOLD_SUM_VECTOR("acc::f16.v4.e4m3x4");
        }
        else
        {
            TENSORHOLD_SUM_VECTOR("acc::f16.v4.e5m2x4");
        }
        memcpy(&sum, bits, sizeof(bits));
    }
    return sum;
}

#undef TENSORHOLD_SUM_VECTOR
#undef TENSORHOLD_SUM_SCALARS

//! Adds to one element, not a packet, of every rank's copy, atomically.
template <typename T>
__device__ void add(MulticastPointer<T> base, std::size_t element, T value)
{
    static_assert(kCanAdd<T>);
    auto* const address = base.address + element;
    if constexpr (std::is_same_v<T, float>)
    {
        asm volatile("multimem.red.relaxed.sys.global.add.f32 [%0], %1;" ::"l"(address), "f"(value) : "memory");
    }
    else if constexpr (std::is_same_v<T, double>)
    {
        asm volatile("multimem.red.relaxed.sys.global.add.f64 [%0], %1;" ::"l"(address), "d"(value) : "memory");
    }
    else if constexpr (sizeof(T) == 8)
    {
        asm volatile("multimem.red.relaxed.sys.global.add.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
    }
    else
    {
        asm volatile("multimem.red.relaxed.sys.global.add.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
    }
}

#endif

} // namespace multimem
} // namespace tensorhold
