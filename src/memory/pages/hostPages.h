#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tensorhold
{

[[nodiscard]] std::size_t hostPageSize() noexcept;

//! The deleter of HostPages. With 0 bytes it does nothing.
struct Unmap
{
    std::size_t bytes{};
    //! Set for a small piece that was cut from a slab: the process's count of forks at that time.
    std::optional<std::uint64_t> forkCount{};

    void operator()(void* address) const noexcept;
};

using HostPages = std::unique_ptr<void, Unmap>;

//! What a forked child gets of pinned pages. They cannot be left private: a fork would copy all of them at once, or
//! before Linux 5.12 part the parent's pages from the GPU's.
enum class OnFork : bool
{
    kABSENT, //!< Only for memory that the user never sees. It is quicker to fill.
    kSHARED, //!< As with the driver's own pinned memory. It has huge pages from Linux 6.1 on.
};

//! Maps whole pages and touches them, so that they are quick to pin. They are huge pages where those fit, and lie on
//! `numaNode` if that is possible and not negative. Throws OutOfMemory, naming `operation`, if the machine or the
//! cgroup has no room even after Pressure has given back idle pinned memory.
[[nodiscard]] HostPages mapHostPages(std::size_t bytes, OnFork onFork, int numaNode, std::string_view operation);

//! Only mapHostPages' check on the room, for pages that the driver is about to allocate.
void requireHostRoom(std::size_t bytes, std::string_view operation);

//! Counts a request for host memory, and tells whether to check it with describeHostShortage. Small ones add up to a
//! check, and after a refusal all are checked until one fits.
[[nodiscard]] bool isHostCheckDue(std::size_t bytes) noexcept;

//! Says why `bytes` do not fit, or is empty if they do. It leaves a margin for their page tables, and for the small
//! allocations that may follow unchecked.
[[nodiscard]] std::string describeHostShortage(std::size_t bytes);

} // namespace tensorhold
