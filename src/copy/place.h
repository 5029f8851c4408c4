#pragma once

#include "copy/plan.h"
#include "tensorhold/core/memoryType.h"

namespace tensorhold
{

//! What memory one side of a copy really is.
struct Place
{
    MemoryType memory; //!< Never kPINNEDPOOL.
    int device = -1;   //!< Of GPU memory.
    //! Pinned in part, or in several registrations. It counts as pageable, but the driver would refuse it.
    bool isPatchy{};

    [[nodiscard]] bool is(MemoryType type) const noexcept
    {
        return memory == type;
    }

    [[nodiscard]] bool isOnHost() const noexcept
    {
        return is(MemoryType::kCPU) || is(MemoryType::kPINNED);
    }
};

//! What the tensor says.
[[nodiscard]] inline Place statedPlace(TensorRef const& tensor) noexcept
{
    return {tensor.memory == MemoryType::kPINNEDPOOL ? MemoryType::kPINNED : tensor.memory,
        tensor.memory == MemoryType::kGPU ? tensor.device : -1};
}

//! Whether the host may use such memory at once, with no stream to wait for: pageable memory, and in a forked child,
//! which has no GPU, pinned memory too.
[[nodiscard]] bool isPlainHostMemory(MemoryType memory) noexcept;

//! Asks the driver, since a kernel that is given the wrong kind of memory ends the process's use of the GPU.
//! Throws Error, naming `operation`, if memory stated to be the GPU's is not. The memory must be awake.
[[nodiscard]] Place findPlace(ByteSpan span, MemoryType stated, char const* operation);

} // namespace tensorhold
