#pragma once

#include "io/formats/inputFile.h"

#include <string>

namespace tensorhold::io
{

//! Opens the file that `path` stands for: a folder's checkpoint or index, the index of a checkpoint that was saved in
//! shards under that name or the reverse, or itself. Throws Error, with the path, for a folder with none or several.
[[nodiscard]] InputFile openCheckpoint(std::string const& path);

} // namespace tensorhold::io
