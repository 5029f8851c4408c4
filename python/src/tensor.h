#pragma once

#include "tensorhold/interop/dlpack.h"
#include "tensorhold/memory/growableMemory.h"

#include <cstdint>
#include <memory>
#include <optional>

// The objects behind the Python types. Another library may drop them on any thread, without the GIL.

namespace tensorhold::python
{

//! A stream, with what is known of its life.
struct Queue
{
    StreamRef stream;
    //! True for ours, the legacy default stream and PyTorch's own. Any other may die after the call.
    bool isLasting{};
    std::shared_ptr<CudaStream> own{};

    //! A handle that is known to belong to `device`.
    [[nodiscard]] static Queue of(cudaStream_t handle, int device, bool isLasting);

    [[nodiscard]] bool isSameAs(Queue const& other) const noexcept
    {
        return stream.get() == other.stream.get() && stream.getDevice() == other.stream.getDevice();
    }
};

//! What a PyTorch storage had when we took it. PyTorch can free that while the storage lives.
struct TorchMemory
{
    std::uintptr_t begin{};
    std::uintptr_t end{};
    bool isImported{}; //!< By `from_dlpack`, and not merely for one call.
    bool isKeptInPlace{};
    std::shared_ptr<void> hold{};         //!< On the block, if it is of our GPU pool and kept in place.
    std::shared_ptr<void const> tensor{}; //!< Some PyTorch tensor on the storage, if one is at hand.
};

//! The memory that a tensor and its views share. Changed only under the GIL.
struct Storage : std::enable_shared_from_this<Storage>
{
    std::shared_ptr<void const> owner;
    std::optional<GrowableMemory> growable;
    bool isForeign{};
    std::optional<TorchMemory> torch; //!< If present, `owner` is an UntypedStorage.
    //! The stream in whose order a foreign owner reuses the memory, if known.
    std::optional<Queue> home;
    //! Tells the current stream of a foreign owner, if that has DLPack's exchange API.
    DLPackExchangeAPI const* exchange{};
    //! Another library has been given the memory.
    bool isLent{};
    //! The memory is CuPy's, or was lent to a library that may have been CuPy.
    bool isKnownToCupy{};
    //! The device on which such a library may use foreign memory, out of its owner's sight. Else -1.
    int borrower = -1;

    //! The end of our work on the memory. Each operation waits for the one before, so one mark covers all.
    StreamMark ready;
    std::optional<Queue> last; //!< Where that work is queued, if anywhere.
    std::uint64_t operations{};

    Storage() = default;
    Storage(Storage const&) = delete;
    Storage& operator=(Storage const&) = delete;
    //! Puts off the release of foreign memory that queued work may still use.
    ~Storage();

    void markUsedOn(Queue const& queue);
};

struct Tensor
{
    TensorRef ref;
    std::shared_ptr<Storage> storage;
    bool isReadOnly{};
    bool canResize{}; //!< It is growable, and no view.

    //! Row-major, and without memory.
    [[nodiscard]] static Tensor describe(Shape const& shape, DataType type, MemoryType memory, int device);

    //! Row-major and uninitialised. GPU memory needs `queue`, and is that of its device.
    [[nodiscard]] static Tensor allocate(Shape const& shape, DataType type, MemoryType memory,
        std::optional<Queue> const& queue, bool isShareable = false);

    //! GPU or managed.
    [[nodiscard]] bool isOnDevice() const noexcept
    {
        return ref.memory == MemoryType::kGPU || ref.memory == MemoryType::kUVM;
    }

    //! Rounded up. What a contiguous copy would take.
    [[nodiscard]] std::size_t getBytes() const
    {
        return (ref.getSize() * common::getDTypeSizeInBits(ref.type) + 7) / 8;
    }
};

} // namespace tensorhold::python
