#pragma once

#include "io/formats/inputFile.h"

#include <string>

namespace tensorhold::io
{

//! Opens the file that `path` stands for. For a folder, that is its checkpoint or index. For a missing file, it is the
//! index of a checkpoint saved in shards under that name, and for a missing index it is the single file. Throws Error,
//! with the path, for a folder that has no checkpoint or several.
[[nodiscard]] InputFile openCheckpoint(std::string const& path);

} // namespace tensorhold::io
