#pragma once

#include "copy/place.h"
#include "io/formats/inputFile.h"

namespace tensorhold::io
{

//! Stands for the first byte of a file in a TensorRef or a CopyPlan, so that offsets can be planned as addresses.
//! Nothing is ever read there.
[[nodiscard]] std::byte* fileOrigin() noexcept;

//! A copy whose source is a file, cut into pieces that each fit a buffer.
class ReadPlan
{
public:
    //! What direct reads are aligned to.
    static constexpr std::size_t kSector = 4096;

    //! Numbers of `swapBytes` bytes have their order reversed, if that is above 1. With `isDirect`, each piece is one
    //! read, and needs two sectors more than `bufferBytes`.
    ReadPlan(InputFile const& file, CopyPlan const& plan, Place to, std::size_t swapBytes, std::size_t bufferBytes,
        bool isDirect);

    [[nodiscard]] std::size_t size() const noexcept
    {
        return mPieces.size();
    }

    [[nodiscard]] std::size_t getBytes(std::size_t piece) const noexcept;

    //! True if readInPlace can read straight into the destination.
    [[nodiscard]] bool needsNoBuffer() const noexcept;
    void readInPlace(std::size_t piece, Descriptor const& descriptor) const;

    //! Reads a piece into `buffer`, which is aligned to a sector, and returns the copy that is left to do.
    [[nodiscard]] CopyPlan read(std::size_t piece, std::byte* buffer, Descriptor const& descriptor) const;

    [[nodiscard]] InputFile const& getFile() const noexcept
    {
        return *mFile;
    }

    [[nodiscard]] Place getPlace() const noexcept
    {
        return mTo;
    }

private:
    [[nodiscard]] std::int64_t countUnitsThatFit(CopyPlan const& plan, std::size_t bufferBytes) const noexcept;
    void readRange(std::byte const* source, std::span<std::byte> bytes, Descriptor const& descriptor) const;
    void swap(std::span<std::byte> bytes) const noexcept;

    InputFile const* mFile;
    Place mTo;
    std::size_t mSwapBytes;
    bool mIsDirect;
    bool mIsFlat;
    Pieces mPieces;
};

} // namespace tensorhold::io
