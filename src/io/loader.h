#pragma once

#include "io/readPlan.h"
#include "tensorhold/io/checkpoint.h"

namespace tensorhold::io
{

//! One tensor to read. The address of `source` is fileOrigin() plus the tensor's offset in its file.
struct Read
{
    InputFile const* file;
    TensorRef source;
    TensorRef destination;
    std::size_t swapBytes;
    std::string const* name;
};

//! Checks all the reads, and then carries them out on several threads, as Checkpoint describes.
void runReads(std::span<Read const> reads, StreamRef stream, LoadOptions const& options);

} // namespace tensorhold::io
