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
    std::size_t offset{}; //!< In the file.
    std::size_t bytes{};
};

//! What a file of tensors says of itself. Every tensor lies within the file.
struct Header
{
    std::vector<StoredTensor> tensors{}; //!< By offset.
    std::map<std::string, std::string> metadata{};
    bool isNpy{};
    bool isColumnMajor{};
    bool isSwapped{}; //!< Its numbers are big-endian.
};

//! Of either format, whatever the file's name. For any other file, the Error says what it seems to be.
[[nodiscard]] Header readHeader(InputFile const& file);
[[nodiscard]] Header readSafetensorsHeader(InputFile const& file);
[[nodiscard]] Header readNpyHeader(InputFile const& file);

//! If a file that begins with `start` is of a kind that people hold in place of a checkpoint, throws Error saying so.
void refuseLookalike(std::string_view start);

//! Throws Error for a ninth axis, or an extent above 2^63 - 1.
void appendExtent(Shape& shape, std::uint64_t extent);

//! Throws Error unless the elements fill whole bytes, and their bits, with empty axes taken as 1, fit in 63.
[[nodiscard]] std::size_t countBytes(Shape const& shape, DataType type);

// The bytes before the data, for tensors whose offsets count from its start. They throw Error if a type has no name in
// the format.
[[nodiscard]] std::string makeSafetensorsHeader(Header const& header);
[[nodiscard]] std::string makeNpyHeader(DataType type, Shape const& shape);

} // namespace tensorhold::io
