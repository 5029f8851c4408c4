#pragma once

#include <cstddef>

namespace tensorhold
{

//! What a fill writes from the start of each run, over and over.
struct alignas(16) FillPattern
{
    static constexpr std::size_t kBytes = 16;

    std::byte bytes[kBytes]; // NOLINT(modernize-avoid-c-arrays): kernels index it

    [[nodiscard]] bool isOneByte() const noexcept
    {
        return __builtin_memcmp(bytes, bytes + 1, kBytes - 1) == 0;
    }
};

} // namespace tensorhold
