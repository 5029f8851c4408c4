#pragma once

#include "tensorhold/core/byteSize.h"
#include "tensorhold/runtime/bufferManager.h"
#include "tensorhold/tensor/tensorRef.h"
#include "timing.h"

#include <array>
#include <memory>
#include <optional>

namespace tensorhold::bench
{

enum Direction : std::uint8_t
{
    kTO_GPU,
    kFROM_GPU
};

//! Two buffers of 1 GiB in one kind of memory. All sources hold the same random floats, and never change.
struct Buffers
{
    IBuffer::SharedPtr source;
    IBuffer::SharedPtr destination;
};

//! In GB/s.
struct PinnedRates
{
    double cudaHostAlloc;
    double tensorhold;
};

//! The stream and the memory that the workloads share, all of it touched.
class Workspace
{
public:
    static constexpr std::size_t kBytes = kGiB;

    Workspace();

    //! Spoils the start of a destination, so that a check sees what was not written.
    void poison(IBuffer& destination, std::size_t bytes) const;
    //! Returns the start of a destination in host memory. A GPU buffer is copied there through `pinned.destination`,
    //! which is overwritten.
    [[nodiscard]] void const* read(IBuffer const& destination, std::size_t bytes) const;
    //! Throws unless `copyOnce` writes the first bytes of the sources to `destination`.
    void checkPlainCopy(Sampler const& copyOnce, IBuffer& destination, std::size_t bytes) const;

    //! Returns the rates of a `cudaMemcpyAsync` of 1 GiB with pinned memory. The first call measures them.
    [[nodiscard]] PinnedRates getPinnedRates(Direction direction);
    //! Returns a sampler of that copy, with whichever kind of pinned memory was quicker.
    [[nodiscard]] Sampler pinnedReference(Direction direction);
    //! Queues `cudaMemcpyAsync` from the source of `from` to the destination of `to`.
    void memcpyAsync(Buffers const& from, Buffers const& to, std::size_t bytes) const;

    std::shared_ptr<CudaStream> const stream;
    BufferManager const manager;
    Buffers const gpu;
    Buffers const pinned;
    Buffers const pageable;
    Buffers const plainGpu; //!< From the driver, not from the pool.

private:
    [[nodiscard]] Sampler pinnedCopy(Direction direction, bool withCudaHostAlloc) const;

    std::unique_ptr<void, decltype(&cudaFreeHost)> mCudaHostMemory;
    //! Its source and destination are one buffer. That is harmless, since copies into it bring the bytes that it
    //! already holds.
    Buffers mCudaHost;
    std::array<std::optional<PinnedRates>, 2> mPinnedRates;
};

//! The start of a buffer as a row-major tensor.
[[nodiscard]] TensorRef viewOf(IBuffer const& buffer, DataType type, std::initializer_list<std::size_t> extents);

[[nodiscard]] cudaMemcpyKind copyKindOf(IBuffer const& source, IBuffer const& destination);

[[nodiscard]] void* allocateWithCudaHostAlloc(std::size_t bytes);

} // namespace tensorhold::bench
