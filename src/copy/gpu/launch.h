#pragma once

#include "copy/kernels/kernelNames.h"
#include "copy/streamScope.h"

namespace tensorhold
{

//! How much of the GPU a kernel takes.
enum class Reach : std::uint8_t
{
    kDEVICE, //!< All of it.
    kLINK    //!< Enough to fill the link to pinned memory. The rest is left to the model.
};

//! Whether the kernel's addresses must go through toKernelAddresses: on WSL2 a kernel faults on the host's address of
//! registered memory, such as a PinGuard's. Transfers take that address everywhere.
[[nodiscard]] bool needsKernelAddresses(Reach reach, StreamScope const& scope);

//! The addresses at which kernels of the current device reach the same bytes.
[[nodiscard]] kernels::Ends toKernelAddresses(kernels::Ends ends);

void launchErased(
    std::size_t kernel, void const* arguments, std::uint32_t blocks, Reach reach, StreamScope const& scope);

//! Launches the kernel that takes `arguments`, on up to `blocks` thread blocks.
template <typename Arguments>
void launch(Arguments const& arguments, std::uint32_t blocks, Reach reach, StreamScope const& scope)
{
    launchErased(kernels::indexOf<Arguments>(), &arguments, blocks, reach, scope);
}

[[nodiscard]] constexpr std::uint32_t blocksFor(std::uint32_t items) noexcept
{
    return (items + kernels::kItemsPerBlock - 1) / kernels::kItemsPerBlock;
}

//! The widest word that divides every number whose bits are in `bits`.
[[nodiscard]] constexpr std::uint32_t widestWord(std::uint64_t bits) noexcept
{
    bits |= kernels::kWidestWord;
    return static_cast<std::uint32_t>(bits & -bits);
}

} // namespace tensorhold
