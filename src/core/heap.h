#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

namespace tensorhold
{

//! Throws a std::bad_alloc whose text gives `operation` and the size.
[[noreturn]] void failOutOfHeap(std::string_view operation, std::size_t bytes);

//! Allocates uninitialised working memory, which MemoryCounters and tags leave out. Fails with failOutOfHeap.
// NOLINTNEXTLINE(modernize-avoid-c-arrays)
[[nodiscard]] std::unique_ptr<std::byte[]> allocateHeapScratch(std::string_view operation, std::size_t bytes);

} // namespace tensorhold
