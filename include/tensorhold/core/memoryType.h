#pragma once

#include <cstdint>

namespace tensorhold
{

//! Where memory lies: on a GPU, in pageable or pinned host memory, or in managed memory (kUVM).
enum class MemoryType : std::int32_t
{
    kGPU = 0,
    kCPU = 1,
    kPINNED = 2,
    kUVM = 3,
    kPINNEDPOOL = 4 //!< Asks for pooled pinned memory. The result reports kPINNED.
};

//! "GPU", "CPU", "PINNED", "UVM" or "PINNEDPOOL". "unknown" for any other value, so that it can serve in messages.
[[nodiscard]] constexpr char const* getMemoryTypeName(MemoryType type) noexcept
{
    switch (type)
    {
    case MemoryType::kGPU:
        return "GPU";
    case MemoryType::kCPU:
        return "CPU";
    case MemoryType::kPINNED:
        return "PINNED";
    case MemoryType::kUVM:
        return "UVM";
    case MemoryType::kPINNEDPOOL:
        return "PINNEDPOOL";
    }
    return "unknown";
}

//! The result of getMemoryTypeName, as a constant.
template <MemoryType kType>
struct MemoryTypeString
{
    static constexpr char const* value = getMemoryTypeName(kType);
};

} // namespace tensorhold
