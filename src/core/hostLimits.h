#pragma once

#include <cstddef>
#include <optional>
#include <string>

// What Linux grants this process, read from /proc and from cgroups of either version. A test gives a `root` that holds
// its own proc and sys folders. A file that is missing or cannot be understood sets no limit.

namespace tensorhold
{

//! The least CPU quota of the process's cgroup and its ancestors, in whole cores and at least 1.
[[nodiscard]] std::optional<std::size_t> readCpuQuota(std::string const& root = {});

struct MemoryRoom
{
    std::size_t bytes;
    std::string owner; //!< "the machine", or "the cgroup" and its folder.
};

//! The memory that can still be had without swapping, counting file cache as free.
[[nodiscard]] std::optional<MemoryRoom> readMemoryRoom(std::string const& root = {});

//! How many more memory mappings the process may have, less a margin for its heap and threads, which would fail without
//! any. This reads the list of mappings, so it is slow.
[[nodiscard]] std::size_t readMappingRoom();

//! For a failure without such room. The kernel's own error for it is that for a lack of memory.
inline constexpr char const* kOutOfMappings
    = "the process is at its limit on memory mappings, of which each separate run "
      "of pages takes two; raise vm.max_map_count, or use fewer and longer runs";

} // namespace tensorhold
