#include "io/modelFolder.h"

#include "core/fail.h"
#include "io/formats/index.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace tensorhold::io
{
namespace
{

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".safetensors";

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

std::vector<std::string> endingIn(std::vector<std::string> names, std::string_view suffix)
{
    std::erase_if(names, [suffix](std::string const& name) { return !name.ends_with(suffix); });
    return names;
}

[[noreturn]] void failWithoutCheckpoint(std::vector<std::string> const& names)
{
    for (auto const* const suffix : {".incomplete", ".part", ".crdownload"})
    {
        if (auto const found = endingIn(names, suffix); !found.empty())
        {
            fail("it has no checkpoint, only the half-finished download {}", quote(found.front()));
        }
    }
    for (auto const* const suffix : {".bin", ".pt", ".pth", ".ckpt"})
    {
        if (auto const found = endingIn(names, suffix); !found.empty())
        {
            fail("it has no safetensors file. {} is a pickle, which can run code and is never read; convert it",
                quote(found.front()));
        }
    }
    fail("it has no safetensors file or index");
}

//! In the order in which Transformers looks.
std::string chooseIn(fs::path const& folder)
{
    auto const names = listNames(folder);
    auto const indexSuffix = std::string{kSuffix}.append(kIndexSuffix);
    for (auto const& usual : {std::string{"model"}.append(kSuffix), "model" + indexSuffix})
    {
        if (std::ranges::binary_search(names, usual))
        {
            return folder / usual;
        }
    }
    auto found = endingIn(names, indexSuffix);
    found = found.empty() ? endingIn(names, kSuffix) : found;
    if (found.empty())
    {
        failWithoutCheckpoint(names);
    }
    if (found.front().ends_with(kSuffix) && found.front().find("-of-0") != std::string::npos)
    {
        fail("it has the shard {}, but no index; download the file that ends in {}", quote(found.front()), indexSuffix);
    }
    if (found.size() > 1)
    {
        fail("it has {} checkpoints, such as {} and {}; name one", found.size(), quote(found[0]), quote(found[1]));
    }
    return folder / found.front();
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
    // A model's folder in Hugging Face's cache holds its snapshots.
    fs::path const folder{path};
    std::string revision;
    std::ifstream{folder / "refs/main"} >> revision;
    return chooseIn(!revision.empty() && fs::is_directory(folder / "snapshots", ignored)
            ? folder / "snapshots" / revision
            : folder);
}

} // namespace tensorhold::io
