#pragma once

#include <string>

namespace tensorhold::io
{

//! The file that `path` stands for: a folder's checkpoint or index, the index of a checkpoint that was saved in shards
//! under that name, or itself. Throws Error, with the cause alone, for a folder with none or several.
[[nodiscard]] std::string findCheckpoint(std::string const& path);

} // namespace tensorhold::io
