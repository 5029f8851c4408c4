#pragma once

#include "copy/hostDevice.h"

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <type_traits>

namespace tensorhold::kernels
{

template <std::size_t kBytes>
using Unsigned = std::conditional_t<kBytes == 1, std::uint8_t,
    std::conditional_t<kBytes == 2, std::uint16_t, std::conditional_t<kBytes == 4, std::uint32_t, std::uint64_t>>>;

//! Moves in one instruction, or in two above 16 bytes.
template <typename Element, std::size_t kCount>
struct alignas(sizeof(Element) * kCount < 16 ? sizeof(Element) * kCount : 16) Vector
{
    Element at[kCount]; // NOLINT(modernize-avoid-c-arrays): std::array has no device functions
};

template <std::size_t kBytes>
using Word = std::conditional_t<kBytes <= 4, Unsigned<kBytes>, Vector<std::uint32_t, (kBytes + 3) / 4>>;

//! A misaligned access is fatal on a GPU, so it is on the host too.
template <typename T>
TENSORHOLD_HOST_DEVICE T load(std::byte const* address)
{
#ifdef __CUDA_ARCH__
    return *reinterpret_cast<T const*>(address);
#else
    T value;
    if (reinterpret_cast<std::uintptr_t>(address) % alignof(T) != 0)
    {
        std::abort();
    }
    __builtin_memcpy(&value, address, sizeof(T));
    return value;
#endif
}

template <typename T>
TENSORHOLD_HOST_DEVICE void store(std::byte* address, T const& value)
{
#ifdef __CUDA_ARCH__
    // The compiler would split a vector that it has just assembled. None goes to shared memory.
    if constexpr (std::is_class_v<T> && sizeof(T) >= 8)
    {
        using Part = std::conditional_t<sizeof(T) == 8, uint2, uint4>;
        TENSORHOLD_UNROLL
        for (std::size_t offset = 0; offset < sizeof(T); offset += sizeof(Part))
        {
            Part part;
            __builtin_memcpy(&part, reinterpret_cast<std::byte const*>(&value) + offset, sizeof(Part));
            __stwb(reinterpret_cast<Part*>(address + offset), part);
        }
    }
    else
    {
        *reinterpret_cast<T*>(address) = value;
    }
#else
    if (reinterpret_cast<std::uintptr_t>(address) % alignof(T) != 0)
    {
        std::abort();
    }
    __builtin_memcpy(address, &value, sizeof(T));
#endif
}

//! Calls `visit` with `bytes`, a power of two up to kMost, as a constant.
template <std::size_t kMost, typename Visit>
TENSORHOLD_HOST_DEVICE void withSize(std::uint32_t bytes, Visit const& visit)
{
    if (bytes == kMost)
    {
        visit(std::integral_constant<std::size_t, kMost>{});
    }
    else if constexpr (kMost > 1)
    {
        withSize<kMost / 2>(bytes, visit);
    }
}

//! Where a thread is in its launch.
struct Thread
{
    std::uint32_t index;
    std::uint32_t block;
    std::uint32_t blocks;
};

} // namespace tensorhold::kernels
