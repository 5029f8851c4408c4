#include "io/modelFolder.h"

#include "core/fail.h"
#include "io/formats/index.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace tensorhold::io
{
namespace
{

namespace fs = std::filesystem;

std::vector<std::string> listNames(fs::path const& folder)
{
    std::vector<std::string> names;
    std::error_code error;
    for (fs::directory_iterator next{folder, error}; !error && next != fs::directory_iterator{}; next.increment(error))
    {
        // Hidden ones include the "._" files that macOS leaves beside each.
        if (auto name = next->path().filename().string(); !name.starts_with('.'))
        {
            names.push_back(std::move(name));
        }
    }
    if (error)
    {
        fail("cannot list it: {}", error.message());
    }
    std::ranges::sort(names);
    return names;
}

std::vector<std::string> matching(std::vector<std::string> names, char const* pattern)
{
    std::erase_if(names, [pattern](auto const& name) { return fnmatch(pattern, name.c_str(), FNM_EXTMATCH) != 0; });
    return names;
}

[[noreturn]] void failWithoutCheckpoint(fs::path const& folder, std::vector<std::string> names)
{
    if (auto const found = matching(names, "*.gguf"); !found.empty())
    {
        fail("it has no safetensors file. {} is in the GGUF format, which is not read", quote(found.front()));
    }
    // Hugging Face's cache links a file into its snapshot only once it is whole.
    if (std::error_code ignored; fs::equivalent(folder / "..", folder / "../../snapshots", ignored)
        && fs::is_directory(folder / "../../blobs", ignored))
    {
        std::ranges::move(listNames(folder / "../../blobs"), std::back_inserter(names));
    }
    if (auto const found = matching(names, "*.@(incomplete|part|crdownload)"); !found.empty())
    {
        fail("it has no checkpoint, only the half-finished download {}", quote(found.front()));
    }
    if (auto const found = matching(names, "*.@(bin|pt|pth|ckpt)"); !found.empty())
    {
        fail("it has no safetensors file. {} is a pickle, which can run code and is never read; convert it",
            quote(found.front()));
    }
    fail("it has no safetensors file or index");
}

//! In the order in which Transformers looks.
std::string chooseIn(fs::path const& folder)
{
    auto const names = listNames(folder);
    for (auto const* const pattern : {"model.safetensors", "model.safetensors.index.json", "*.safetensors.index.json",
             "*.safetensors.index.*.json", "*.safetensors"})
    {
        auto const found = matching(names, pattern);
        // The first of one is whole.
        if (auto const shards = matching(found, "*-+([0-9])-of-*(0)@([2-9]|[1-9]+([0-9]))?([!0-9]*).safetensors");
            !shards.empty())
        {
            fail("it has the shard {}, but no index; download the file that ends in .safetensors.index.json",
                quote(shards.front()));
        }
        if (found.size() > 1)
        {
            fail("it has {} checkpoints, such as {} and {}; name one", found.size(), quote(found[0]), quote(found[1]));
        }
        if (!found.empty())
        {
            return folder / found.front();
        }
    }
    failWithoutCheckpoint(folder, names);
}

//! For a model's folder in Hugging Face's cache. A download by commit leaves no refs/main.
fs::path chooseSnapshot(fs::path const& folder)
{
    std::string revision;
    if (std::ifstream{folder / "refs/main"} >> revision)
    {
        return folder / "snapshots" / revision;
    }
    auto const names = listNames(folder / "snapshots");
    if (names.size() > 1)
    {
        fail("it has {} snapshots and no refs/main; name one, such as {}", names.size(),
            quote("snapshots/" + names.front()));
    }
    return names.empty() ? folder : folder / "snapshots" / names.front();
}

} // namespace

std::string findCheckpoint(std::string const& path)
{
    std::error_code ignored;
    if (!fs::is_directory(path, ignored))
    {
        auto index = path + std::string{kIndexSuffix};
        return !fs::exists(path, ignored) && fs::exists(index, ignored) ? index : path;
    }
    fs::path const folder{path};
    bool const isCached = fs::is_directory(folder / "snapshots", ignored)
        && (fs::exists(folder / "refs", ignored) || fs::exists(folder / "blobs", ignored));
    return chooseIn(isCached ? chooseSnapshot(folder) : folder);
}

} // namespace tensorhold::io
