#pragma once

#include "io/folder.h"

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// These functions name, list and remove the shards of the checkpoint that is saved as `path`, a name in `folder`.

namespace tensorhold::io
{

//! Eight random hexadecimal digits.
[[nodiscard]] std::string makeTag();

//! Returns a name such as model-00001-of-00003.safetensors, where `index` is 0. A tag that is not empty goes before the
//! extension.
[[nodiscard]] std::string nameShard(
    std::filesystem::path const& path, std::size_t index, std::size_t count, std::string const& tag = {});

//! The shards that the index of `path` lists and that are named after it. Nothing if no index can be read.
[[nodiscard]] std::optional<std::vector<std::string>> listShards(
    Folder const& folder, std::filesystem::path const& path);

//! Says when a shard in a save's journal is litter: a leftover that a later save must remove. That depends on whether
//! the save's hidden index exists. A single rename makes or removes it, so the answer is certain wherever the save was
//! killed, and whatever becomes of the real index afterwards.
enum class LitterIf : char
{
    //! The shard is listed by the hidden index, which is not yet published or is already retired.
    kINDEX_IS_HIDDEN = 'h',
    //! The shard belongs to the earlier checkpoint, which the hidden index replaces once it is published.
    kINDEX_IS_PUBLISHED = 'p',
};

//! A journal's entry for the shard `name`, which is now called `file`. It has the size and the time of that file, so
//! that it does not stand for another one that gets the name later.
[[nodiscard]] std::string makeJournalEntry(
    Folder const& folder, std::string const& name, std::string const& file, LitterIf condition);

//! Removes the shards in `journal` whose condition is `state`, unless the index lists them. That finishes a save that
//! got as far as its index, and undoes one that did not. False if some may remain.
bool removeLitter(Folder const& folder, std::filesystem::path const& path, std::string const& journal, LitterIf state);

} // namespace tensorhold::io
