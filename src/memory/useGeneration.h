#pragma once

#include <atomic>
#include <cstdint>

namespace tensorhold
{

//! Rises before any use that has no fence yet gets one or is forgotten. While it stands still, a use that was announced
//! also covers the later work of its stream in the same epoch, which need not be announced again.
inline std::atomic<std::uint64_t> gUseGeneration{1};

} // namespace tensorhold
