#include "copy/host/longRun.h"

#include <cstring>
#include <initializer_list>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tensorhold
{

#ifdef __x86_64__

namespace
{

constexpr std::size_t kAhead = 2048;

//! Prefetches explicitly, since the processor's own prefetching stops at the end of each page.
template <Cache kCache>
[[gnu::target("avx2,prfchw")]] void copyLines(
    std::byte const* source, std::byte* destination, std::size_t bytes) noexcept
{
    for (std::size_t done = 0; done < bytes; done += kCacheLine)
    {
        if (done + kAhead < bytes)
        {
            __builtin_prefetch(source + done + kAhead, 0, 2);
            if constexpr (kCache == Cache::kPREFETCH)
            {
                __builtin_prefetch(destination + done + kAhead, 1);
            }
        }
        for (auto const offset : {done, done + sizeof(__m256i)})
        {
            auto const value = _mm256_loadu_si256(reinterpret_cast<__m256i_u const*>(source + offset));
            auto* const target = reinterpret_cast<__m256i*>(destination + offset);
            kCache == Cache::kBYPASS ? _mm256_stream_si256(target, value) : _mm256_store_si256(target, value);
        }
    }
}

} // namespace

void copyRun(std::byte const* source, std::byte* destination, std::size_t bytes, Cache cache) noexcept
{
    if (cache == Cache::kUSE || bytes < 2 * kAhead || !__builtin_cpu_supports("avx2"))
    {
        std::memcpy(destination, source, bytes);
        return;
    }
    auto const head = -reinterpret_cast<std::uintptr_t>(destination) % kCacheLine;
    auto const body = (bytes - head) / kCacheLine * kCacheLine;
    std::memcpy(destination, source, head);
    (cache == Cache::kBYPASS ? copyLines<Cache::kBYPASS> : copyLines<Cache::kPREFETCH>)(source + head,
        destination + head, body);
    std::memcpy(destination + head + body, source + head + body, bytes - head - body);
}

void finishUncached() noexcept
{
    _mm_sfence();
}

#else

void copyRun(std::byte const* source, std::byte* destination, std::size_t bytes, Cache /*cache*/) noexcept
{
    std::memcpy(destination, source, bytes);
}

void finishUncached() noexcept {}

#endif

} // namespace tensorhold
