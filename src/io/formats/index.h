#pragma once

#include "io/formats/inputFile.h"

#include <map>
#include <unordered_map>
#include <vector>

namespace tensorhold::io
{

inline constexpr std::string_view kIndexSuffix = ".index.json";

//! The index of the checkpoint that is saved in shards under `path`.
[[nodiscard]] inline std::string indexPathOf(std::string path)
{
    return path.append(kIndexSuffix);
}

//! Which file of a sharded checkpoint holds each tensor.
struct Index
{
    //! Paths relative to the index's folder. Only a symbolic link can lead one out of that folder.
    std::vector<std::string> files;
    std::unordered_map<std::string, std::size_t> fileOf;
};

[[nodiscard]] Index readIndex(InputFile const& file);

//! `fileOf` maps the tensors' names to their files'.
[[nodiscard]] std::string makeIndex(std::map<std::string, std::string> const& fileOf, std::size_t totalBytes);

} // namespace tensorhold::io
