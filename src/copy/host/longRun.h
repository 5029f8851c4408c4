#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorhold
{

inline constexpr std::size_t kCacheLine = 64;

//! How a copy on the host treats the caches.
enum class Cache : std::uint8_t
{
    kUSE,
    //! For a destination in the shared cache. One that another core still holds would take twice as long.
    kPREFETCH,
    //! For a destination that will not stay in the cache, or that other cores hold. Needs finishUncached.
    kBYPASS
};

//! As memcpy.
void copyRun(std::byte const* source, std::byte* destination, std::size_t bytes, Cache cache) noexcept;

//! Orders this thread's stores past the cache before what another thread or the GPU reads.
void finishUncached() noexcept;

} // namespace tensorhold
