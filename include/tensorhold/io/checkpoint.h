#pragma once

#include "tensorhold/core/transferOptions.h"
#include "tensorhold/runtime/bufferManager.h"
#include "tensorhold/tensor/tensorRef.h"

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensorhold
{

//! The keys and values that a safetensors file holds beside its tensors.
using Metadata = std::map<std::string, std::string>;

//! A stored tensor, as its file's header describes it.
struct TensorInfo
{
    std::string name;
    DataType type{};
    Shape shape{}; //!< Rank 0 is a scalar.
    std::size_t bytes{};
    std::size_t file{};   //!< Its place in Checkpoint::getFiles.
    std::size_t offset{}; //!< In that file.
};

//! The indices from `start` to `start + length` of an axis. A negative axis counts from the last.
struct Slice
{
    int axis{};
    std::int64_t start{};
    std::int64_t length{};
};

//! A stored tensor, or the part that its slices leave, each applied to what the last left.
struct TensorPart
{
    std::string name;
    std::vector<Slice> slices{};
};

//! A part to load into new memory.
struct LoadRequest
{
    TensorPart part;
    std::optional<DataType> type{}; //!< Converted to, as by `copy`.
};

//! A part to load into memory that the caller has.
struct LoadTarget
{
    TensorPart part;
    TensorRef destination; //!< Of the part's shape, or (1) for a scalar, in any memory and with any strides.
};

//! How a load reads its files.
struct LoadOptions : TransferOptions
{
    //! Bypasses the page cache, which is quicker for files that are not in it. Ignored, with a warning, where the file
    //! system cannot.
    bool directIo{};
};

//! Stored tensors. It keeps their files open, and holds none of their data. Copies are the same checkpoint, and are
//! thread-safe. Every Error about a file names it and the cause.
//!
//! A load checks all its arguments first, follows the work queued on its stream, and is complete on return. If it
//! throws, no work is left queued, and destinations may be partly written.
class TENSORHOLD_API Checkpoint
{
public:
    enum class Format : std::uint8_t
    {
        kSAFETENSORS,
        kNPY //!< One tensor, named "array".
    };

    //! From a .safetensors file, an index, a model's folder or a .npy file. Reads only the headers.
    explicit Checkpoint(std::string const& path);

    // A move copies, so that no checkpoint is ever left unusable.
    Checkpoint(Checkpoint const&) = default;
    Checkpoint& operator=(Checkpoint const&) = default;

    [[nodiscard]] Format getFormat() const noexcept;
    //! In the order of their files and offsets.
    [[nodiscard]] std::span<TensorInfo const> getTensors() const noexcept;
    //! Null if there is none of that name.
    [[nodiscard]] TensorInfo const* find(std::string_view name) const;
    //! That of all files. For a key in several, the first file's.
    [[nodiscard]] Metadata const& getMetadata() const noexcept;
    [[nodiscard]] std::vector<std::string> getFiles() const;

    //! Throws Error if there is no such tensor, or a slice does not fit.
    [[nodiscard]] Shape getShape(TensorPart const& part) const;

    //! Part `index` of `count` equal ones along `axis`. Throws Error if the extent does not divide.
    [[nodiscard]] TensorPart getShard(std::string const& name, int axis, int index, int count) const;

    //! All tensors, newly allocated by `manager`. A scalar gets the shape (1).
    [[nodiscard]] ITensor::TensorMap load(
        BufferManager const& manager, MemoryType memory, LoadOptions const& options = {}) const;
    [[nodiscard]] std::vector<ITensor::UniquePtr> load(std::span<LoadRequest const> requests,
        BufferManager const& manager, MemoryType memory, LoadOptions const& options = {}) const;

    //! Converts where a destination's type differs. The destinations must not overlap.
    void loadInto(std::span<LoadTarget const> targets, StreamRef stream = {}, LoadOptions const& options = {}) const;

private:
    struct State;

    std::shared_ptr<State const> mState; //!< Never null.
};

} // namespace tensorhold
