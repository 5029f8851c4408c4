#pragma once

#include "support/gpu.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/memoryPool.h"
#include "tensorhold/runtime/bufferManager.h"

#include <array>
#include <cstdint>
#include <vector>

namespace tensorhold::test
{

using Bytes = std::vector<std::uint8_t>;

inline constexpr std::array kMemoryTypes{
    MemoryType::kGPU, MemoryType::kCPU, MemoryType::kPINNED, MemoryType::kUVM, MemoryType::kPINNEDPOOL};

//! Bytes with a prime period, so that a shift by a power of two shows.
inline Bytes pattern(std::size_t count)
{
    Bytes bytes(count);
    auto* const first = bytes.data();
    for (std::size_t index = 0; index < count; ++index)
    {
        first[index] = static_cast<std::uint8_t>(1 + index % 251);
    }
    return bytes;
}

//! What the buffer holds now, read without the library and without waiting for any stream.
inline Bytes contentsOf(IBuffer const& buffer)
{
    if (buffer.getMemoryType() == MemoryType::kGPU)
    {
        return readDevice(buffer.data(), buffer.getSizeInBytes());
    }
    auto const* const first = static_cast<std::uint8_t const*>(buffer.data());
    return {first, first + buffer.getSizeInBytes()};
}

//! Keeps the process's pinned pool from pinning 512 MiB.
class WithSmallPinnedChunks : public testing::Test
{
protected:
    WithSmallPinnedChunks()
    {
        PinnedPoolAllocator::getPool().setChunkSize(kMiB);
    }
};

} // namespace tensorhold::test
