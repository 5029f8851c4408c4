#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace tensorhold
{

[[nodiscard]] std::size_t hostPageSize() noexcept;

struct Unmap
{
    std::size_t bytes;

    void operator()(void* address) const noexcept;
};

using HostPages = std::unique_ptr<void, Unmap>;

enum class OnFork : bool
{
    kABSENT,
    kSHARED, //!< Shared memory, which has huge pages from Linux 6.1 on.
};

//! Whole pages that are present already, and so quick to pin: huge ones where they fit, on `numaNode` if that is
//! possible and not negative. Throws OutOfMemory, naming `operation`, if the machine
//! or the cgroup has no room even after `makeRoom`, which is called without a lock.
[[nodiscard]] HostPages mapHostPages(
    std::size_t bytes, OnFork onFork, int numaNode, void (*makeRoom)(), std::string_view operation);

//! Reading the room costs more than a small block does, so it is done once for this many bytes.
inline constexpr std::size_t kHostCheckInterval = 16 << 20;

//! Empty if `bytes` fit with their page tables and the small blocks that may follow unchecked.
[[nodiscard]] std::string describeHostShortage(std::size_t bytes);

} // namespace tensorhold
