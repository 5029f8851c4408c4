#pragma once

#include "copy/convert/element.h"
#include "copy/host/longRun.h"

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

// The loops that convert adjacent elements from one codec to another, for each instruction set.

namespace tensorhold::element
{

template <typename From, typename To>
[[gnu::always_inline]] inline void convertEach(
    std::byte const* __restrict source, std::byte* __restrict destination, std::size_t count)
{
    for (std::size_t index = 0; index < count; ++index)
    {
        typename From::Bits input;
        std::memcpy(&input, source + index * sizeof(input), sizeof(input));
        auto const output = To::encode(From::decode(input));
        std::memcpy(destination + index * sizeof(output), &output, sizeof(output));
    }
}

struct PortableLoops
{
    template <typename From, typename To>
    static void run(std::byte const* source, std::byte* destination, std::size_t count)
    {
        convertEach<From, To>(source, destination, count);
    }
};

#ifdef __x86_64__

template <typename Codec>
concept Widened = std::is_same_v<Codec, Half> || std::is_same_v<Codec, E4m3> || std::is_same_v<Codec, E5m2>;

//! The compiler vectorises the codecs themselves, except where F16C does better.
struct Avx2Loops
{
    static bool isSupported()
    {
        __builtin_cpu_init();
        // Clang 14 cannot name F16C to __builtin_cpu_supports.
        unsigned unused{};
        unsigned features{};
        return __builtin_cpu_supports("avx2") && __get_cpuid(1, &unused, &unused, &features, &unused) != 0
            && (features & bit_F16C) != 0;
    }

    template <typename From, typename To>
    [[gnu::target("avx2,f16c")]] static void run(std::byte const* source, std::byte* destination, std::size_t count)
    {
        constexpr auto kRead = kStep * sizeof(typename From::Bits);
        constexpr auto kWritten = kStep * sizeof(typename To::Bits);
        for (; count >= kStep; count -= kStep, source += kRead, destination += kWritten)
        {
            // The address is kept as an integer, since a pointer may not go past the end of its array.
            auto const ahead = reinterpret_cast<std::uintptr_t>(source) + kPrefetchDistance;
            for (std::size_t offset = 0; offset < kRead; offset += kCacheLine)
            {
                __builtin_prefetch(reinterpret_cast<void const*>(ahead + offset));
            }
            step(From{}, source, To{}, destination);
        }
        convertEach<From, To>(source, destination, count);
    }

    //! Copies whole, aligned cache lines with non-temporal stores.
    [[gnu::target("avx2")]] static void stream(std::byte const* source, std::byte* destination, std::size_t bytes)
    {
        for (std::size_t offset = 0; offset < bytes; offset += sizeof(__m256i))
        {
            _mm256_stream_si256(reinterpret_cast<__m256i*>(destination + offset),
                _mm256_load_si256(reinterpret_cast<__m256i const*>(source + offset)));
        }
    }

private:
    //! The elements of one step, which make whole vectors of every type.
    static constexpr std::size_t kStep = 32;
    static constexpr std::size_t kPrefetchDistance = 2048;

    template <typename From, typename To>
    [[gnu::target("avx2,f16c")]] static void step(From, std::byte const* source, To, std::byte* destination)
    {
        convertEach<From, To>(source, destination, kStep);
    }

    [[gnu::target("avx2,f16c")]] static __m256 unifyNans(__m256 values)
    {
        return _mm256_blendv_ps(
            values, _mm256_castsi256_ps(_mm256_set1_epi32(kFloatNan)), _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    }

    // Each `widen` decodes eight elements. FP8 goes by way of f16, whose subnormals the processor handles.

    [[gnu::target("avx2,f16c")]] static __m256 widen(Half, std::byte const* source)
    {
        return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<__m128i_u const*>(source)));
    }

    [[gnu::target("avx2,f16c")]] static __m256 widen(E5m2, std::byte const* source)
    {
        return _mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), _mm_loadu_si64(source)));
    }

    [[gnu::target("avx2,f16c")]] static __m256 widen(E4m3, std::byte const* source)
    {
        // The sign extends into f16's top exponent bit, which must be clear. The two biases differ by 8.
        auto const shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(source)), 7);
        auto const halves = _mm_andnot_si128(_mm_set1_epi16(0x4000), shifted);
        auto const nan = _mm_set1_epi16(E4m3::kNan << 7);
        auto const nans = _mm_cmpeq_epi16(_mm_and_si128(halves, nan), nan);
        return _mm256_mul_ps(_mm256_cvtph_ps(_mm_or_si128(halves, nans)), _mm256_set1_ps(256));
    }

    template <Widened From>
    [[gnu::target("avx2,f16c")]] static void step(From from, std::byte const* source, Float, std::byte* destination)
    {
        for (std::size_t index = 0; index < kStep; index += 8)
        {
            auto const values = unifyNans(widen(from, source + sizeof(typename From::Bits) * index));
            _mm256_storeu_ps(reinterpret_cast<float*>(destination + 4 * index), values);
        }
    }

    [[gnu::target("avx2,f16c")]] static void step(Float, std::byte const* source, Half, std::byte* destination)
    {
        for (std::size_t index = 0; index < kStep; index += 8)
        {
            auto const values = unifyNans(_mm256_loadu_ps(reinterpret_cast<float const*>(source + 4 * index)));
            _mm_storeu_si128(reinterpret_cast<__m128i_u*>(destination + 2 * index),
                _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
        }
    }
};

#endif

} // namespace tensorhold::element
