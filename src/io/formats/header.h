#pragma once

#include "io/formats/inputFile.h"
#include "tensorhold/core/dataType.h"
#include "tensorhold/core/shape.h"

#include <map>
#include <optional>
#include <vector>

namespace tensorhold::io
{

struct StoredTensor
{
    std::string name;
    DataType type{};
    Shape shape{};
    std::size_t offset{}; //!< Counted from the start of the file.
    std::size_t bytes{};
};

//! The parsed header of a file of tensors. Every tensor lies within the file.
struct Header
{
    std::vector<StoredTensor> tensors{}; //!< Sorted by offset.
    std::map<std::string, std::string> metadata{};
    bool isNpy{};
    bool isColumnMajor{};
    bool isSwapped{}; //!< Its numbers are big-endian.
};

//! Reads a safetensors or .npy header, whatever the file's name. For any other file, throws an Error that says what the
//! file seems to be.
[[nodiscard]] Header readHeader(InputFile const& file);
[[nodiscard]] Header readSafetensorsHeader(InputFile const& file);
[[nodiscard]] Header readNpyHeader(InputFile const& file);

//! Throws Error, naming the kind of file, if `start` begins a file that is often mistaken for a checkpoint.
void refuseLookalike(std::string_view start);

//! Throws Error for a ninth axis, or an extent above 2^63 - 1.
void appendExtent(Shape& shape, std::uint64_t extent);

//! Returns a tensor's size in bytes. Throws Error unless its elements fill whole bytes and its size in bits fits in 63
//! bits. For that limit, an empty axis counts as 1.
[[nodiscard]] std::size_t countBytes(Shape const& shape, DataType type);

// These return the bytes that come before a file's data. The tensors' offsets must count from the start of the data.
// They throw Error if the format has no name for a type.
[[nodiscard]] std::string makeSafetensorsHeader(Header const& header);
[[nodiscard]] std::string makeNpyHeader(DataType type, Shape const& shape);

} // namespace tensorhold::io
