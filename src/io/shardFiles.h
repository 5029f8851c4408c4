#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The shards of the checkpoint that is saved under `path`. Their names have no folder.

namespace tensorhold::io
{

//! Eight random hexadecimal digits.
[[nodiscard]] std::string makeTag();

//! As model-00001-of-00003.safetensors, for the `index` 0. A tag that is not empty goes before the extension.
[[nodiscard]] std::string nameShard(
    std::filesystem::path const& path, std::size_t index, std::size_t count, std::string const& tag = {});

//! The shards that the index of `path` lists and that are named after it. Nothing if no index can be read.
[[nodiscard]] std::optional<std::vector<std::string>> listShards(std::filesystem::path const& path);

//! A journal's entry for the shard `name`, which is now at `file`. It has the size and the time of that file, so that
//! it does not stand for another one that gets the name later.
[[nodiscard]] std::string makeJournalEntry(std::string const& name, std::filesystem::path const& file);

//! Removes the shards in `journal` that the index does not list. That finishes a save that got as far as its index,
//! and undoes one that did not. False if some may remain.
bool removeUnlistedShards(std::filesystem::path const& path, std::string const& journal);

} // namespace tensorhold::io
