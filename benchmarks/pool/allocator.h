#pragma once

#include <driver_types.h>

#include <cstddef>
#include <optional>
#include <vector>

namespace tensorhold::bench
{

//! What the workloads measure. Each allocator pays the same one virtual call, on device 0.
class Allocator
{
public:
    virtual ~Allocator() = default;

    //! `stream` is an index into the streams that the allocator was made with.
    virtual void* allocate(std::size_t bytes, std::size_t stream) = 0;
    virtual void free(void* block, std::size_t bytes, std::size_t stream) = 0;

    //! Returns nothing for an allocator that reserves most of the GPU at the start. Its footprint is then the span of
    //! addresses that it used.
    [[nodiscard]] virtual std::optional<std::size_t> peakReservedBytes() = 0;
};

using StreamHandles = std::vector<cudaStream_t>;

//! What a peer's module exports, once for each of its modes. The caller owns the result.
using MakeAllocator = Allocator*(StreamHandles const& streams);

//! Queues a kernel that writes a whole block.
using FillBlock = void(void* block, std::size_t bytes, cudaStream_t stream);

} // namespace tensorhold::bench
