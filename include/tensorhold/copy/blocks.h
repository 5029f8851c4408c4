#pragma once

#include "tensorhold/copy/copy.h"
#include "tensorhold/detail/core/export.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/tensor/tensorRef.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tensorhold
{

//! Where the blocks of a paged cache lie, in GPU, pinned or managed memory that it does not own.
//!
//! One block of one layer is contiguous, and no two overlap. Keys and values that lie apart count as two layers.
//! The factories throw Error for a layout that breaks this.
class TENSORHOLD_API BlockCache
{
public:
    struct Layer
    {
        std::byte* data;          //!< Block 0.
        std::int64_t blockStride; //!< In bytes.
    };

    //! From the shape (layers, blocks, ...). With `layerAxes` 2, from one such as (layers, 2, blocks, ...).
    [[nodiscard]] static BlockCache layerFirst(TensorRef const& cache, int layerAxes = 1);
    //! From the shape (blocks, layers, ...), or with more `layerAxes` likewise.
    [[nodiscard]] static BlockCache blockFirst(TensorRef const& cache, int layerAxes = 1);
    //! From several tensors, each with `layerAxes` layer axes of its own, such as one (2, blocks, ...) for each layer.
    [[nodiscard]] static BlockCache layerFirst(std::span<TensorRef const> parts, int layerAxes = 1);
    [[nodiscard]] static BlockCache blockFirst(std::span<TensorRef const> parts, int layerAxes = 1);
    //! From one tensor of the shape (blocks, ...) for each layer.
    [[nodiscard]] static BlockCache perLayer(std::span<TensorRef const> layers);

    [[nodiscard]] std::span<Layer const> getLayers() const noexcept
    {
        return mLayers;
    }

    [[nodiscard]] std::int64_t getBlockCount() const noexcept
    {
        return mBlockCount;
    }

    //! Of one block in one layer.
    [[nodiscard]] std::size_t getBlockBytes() const noexcept
    {
        return mBlockBytes;
    }

    [[nodiscard]] std::int64_t getBlockElements() const noexcept
    {
        return static_cast<std::int64_t>(mBlockBytes * 8 / common::getDTypeSizeInBits(mType));
    }

    [[nodiscard]] DataTypeEnum getDataType() const noexcept
    {
        return mType;
    }

    [[nodiscard]] MemoryType getMemoryType() const noexcept
    {
        return mMemory;
    }

    //! -1 unless in GPU memory.
    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

private:
    BlockCache() = default;

    std::vector<Layer> mLayers;
    std::int64_t mBlockCount{};
    std::size_t mBlockBytes{};
    DataType mType{};
    MemoryType mMemory{};
    int mDevice = -1;
};

//! Queues a copy of block `sourceIds[i]` to block `destinationIds[i]`, in every layer. The ids have been read on
//! return.
//!
//! Throws Error before any byte moves if the caches differ in type, layer count or block size, or lie on two GPUs; if
//! an id is out of range or repeated in the destination; or if a block is both read and written, other than onto
//! itself.
//!
//! With `Conversion::kALLOWED` the types may differ as in `copy`, if the caches lie apart. The blocks then pass in
//! batches through 32 MiB of GPU memory.
TENSORHOLD_API void copyBlocks(BlockCache const& source, std::span<std::int32_t const> sourceIds,
    BlockCache const& destination, std::span<std::int32_t const> destinationIds, StreamRef stream = {},
    Conversion conversion = Conversion::kNONE);
TENSORHOLD_API void copyBlocks(BlockCache const& source, std::span<std::int64_t const> sourceIds,
    BlockCache const& destination, std::span<std::int64_t const> destinationIds, StreamRef stream = {},
    Conversion conversion = Conversion::kNONE);

} // namespace tensorhold
