#pragma once

#include "io/readPlan.h"
#include "tensorhold/io/checkpoint.h"

namespace tensorhold::io
{

//! One tensor to read. `source` has the address of its offset from fileOrigin.
struct Read
{
    InputFile const* file;
    TensorRef source;
    TensorRef destination;
    std::size_t swapBytes;
    std::string const* name;
};

//! Checks all of them, and then carries them out on several threads, as Checkpoint describes.
void runReads(std::span<Read const> reads, StreamRef stream, LoadOptions const& options);

} // namespace tensorhold::io
