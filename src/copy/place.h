#pragma once

#include "copy/plan.h"
#include "tensorhold/core/memoryType.h"

#include <vector>

namespace tensorhold
{

//! What memory one side of a copy really is.
struct Place
{
    MemoryType memory; //!< Never kPINNEDPOOL.
    int device = -1;   //!< Of GPU memory.
    //! The memory is pinned only in part, or by several registrations. We treat it as pageable, but must not pass it to
    //! the driver, which would refuse it.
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

//! The place that the tensor's own fields state, without asking the driver.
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

//! The two halves of a plan that has uncommitted pages of sparse memory between its runs, and nothing for any other.
//! The driver does not promise to take a 2D transfer across unmapped addresses, so no work is queued across them.
[[nodiscard]] std::vector<CopyPlan> halveIfHoles(CopyPlan const& plan);

} // namespace tensorhold
