#pragma once

#include "copy/kernels/access.h"
#include "copy/kernels/arguments.h"

// The kernels of a backup see memory as tiles, each of which one thread block works on. Addresses and sizes are
// multiples of 16 bytes, and only the last tile of a launch may be short.

namespace tensorhold::kernels
{

using Quad = Vector<std::uint32_t, 4>;

inline constexpr std::uint32_t kQuadsPerThread = 8;
inline constexpr std::uint32_t kBackupTileBytes = kThreads * kQuadsPerThread * sizeof(Quad);

TENSORHOLD_HOST_DEVICE constexpr std::uint32_t countTiles(std::uint32_t bytes)
{
    return (bytes + kBackupTileBytes - 1) / kBackupTileBytes;
}

//! Where a thread's quad lies in a tile. Neighbouring threads have neighbouring quads.
TENSORHOLD_HOST_DEVICE constexpr std::uint32_t offsetOfQuad(std::uint32_t thread, std::uint32_t quad)
{
    return (quad * kThreads + thread) * static_cast<std::uint32_t>(sizeof(Quad));
}

} // namespace tensorhold::kernels
