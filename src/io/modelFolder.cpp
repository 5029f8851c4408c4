#include "io/modelFolder.h"

#include "core/fail.h"
#include "io/formats/index.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

namespace tensorhold::io
{
namespace
{

namespace fs = std::filesystem;

std::vector<std::string> listNames(fs::path const& folder, std::error_code& error)
{
    std::vector<std::string> names;
    for (fs::directory_iterator next{folder, error}; !error && next != fs::directory_iterator{}; next.increment(error))
    {
        // Skip hidden files, such as the "._" file that macOS leaves beside each real one.
        if (auto name = next->path().filename().string(); !name.starts_with('.'))
        {
            names.push_back(std::move(name));
        }
    }
    std::ranges::sort(names);
    return names;
}

std::vector<std::string> listNames(fs::path const& folder)
{
    std::error_code error;
    auto names = listNames(folder, error);
    if (error)
    {
        fail("cannot list it: {}", error.message());
    }
    return names;
}

bool matches(std::string const& name, char const* pattern)
{
    return fnmatch(pattern, name.c_str(), FNM_EXTMATCH) == 0;
}

std::vector<std::string> matching(std::vector<std::string> names, char const* pattern)
{
    std::erase_if(names, [pattern](auto const& name) { return !matches(name, pattern); });
    return names;
}

bool isShard(std::string const& name)
{
    // A name such as model-00001-of-00001.safetensors does not match, since that file is the whole checkpoint.
    return matches(name, "*-+([0-9])-of-*(0)@([2-9]|[1-9]+([0-9]))?([!0-9]*).safetensors");
}

//! The name of the checkpoint that a file belongs to, with its variant. It is unet.fp16 for all of these:
//!     unet.fp16.safetensors              unet.fp16.safetensors.index.json
//!     unet.safetensors.index.fp16.json   unet.safetensors.fp16.index.json
//!     unet.fp16-1-of-2.safetensors       unet-1-of-2.fp16.safetensors       unet.fp16-1-of-2.5f3a9c1e.safetensors
std::string titleOf(std::string const& name)
{
    constexpr std::string_view kExtension = ".safetensors";
    auto title = name.substr(0, name.rfind(kExtension));
    if (name.ends_with(".json"))
    {
        auto rest = name.substr(title.size() + kExtension.size());
        rest.resize(rest.rfind(".json"));
        if (auto const word = rest.rfind(".index"); word != std::string::npos)
        {
            title += rest.erase(word, std::strlen(".index"));
        }
    }
    else if (isShard(name))
    {
        auto const middle = title.rfind("-of-");
        auto const start = title.rfind('-', middle - 1);
        auto const rest = title.substr(std::min(title.find_first_not_of("0123456789", middle + 4), title.size()));
        bool const isSavesTag = rest.size() == 9 && matches(rest, ".+([0-9a-f])");
        title = title.substr(0, start) + (isSavesTag ? "" : rest);
    }
    return title;
}

//! Whether `title` is one of `titles` with a variant, as unet.fp16 is for unet. A variant's words name a precision or
//! EMA. Any other, as in lora.step2000, makes another checkpoint.
bool isVariant(std::string const& title, std::set<std::string> const& titles)
{
    constexpr auto kWords = "+([._-]@(@(f|fp|bf|tf|nf|mxfp|nvfp|?(b)float|?(u)int)@(4|6|8|16|32|64)|+([0-9])?([_-])bit"
                            "|e[2-5]m[1-3]?(fn)?(uz)|half|scaled|?(no?(n)?([_-]))ema?(?([_-])only)))";
    for (auto dot = title.find('.', 1); dot != std::string::npos; dot = title.find('.', dot + 1))
    {
        if (titles.contains(title.substr(0, dot)) && fnmatch(kWords, &title[dot], FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        {
            return true;
        }
    }
    return false;
}

//! Returns the safetensors files and indexes among `names`. It leaves out variants of other checkpoints, and shards
//! whose checkpoint has an index or a single file.
std::vector<std::string> listCandidates(std::vector<std::string> const& names)
{
    auto candidates = matching(names, "*.safetensors?(?(.*).index?(.*).json)");
    std::set<std::string> withData;
    std::set<std::string> whole;
    for (auto const& name : candidates)
    {
        if (!name.ends_with(".json"))
        {
            withData.insert(titleOf(name));
        }
        if (!isShard(name))
        {
            whole.insert(titleOf(name));
        }
    }
    std::erase_if(candidates,
        [&](std::string const& name)
        {
            auto const title = titleOf(name);
            // A variant is dropped even if the plain checkpoint has only shards and no index. The exception is a
            // variant that is only an index, since it may list those very shards.
            return isVariant(title, whole) || (withData.contains(title) && isVariant(title, withData))
                || (isShard(name) && whole.contains(title));
        });
    return candidates;
}

//! The end of a message that names the folders with weights in `folder`, as a pipeline's parts. Empty without any.
//! They are named from `given`, the path that was opened.
std::string describeParts(fs::path const& folder, std::vector<std::string> const& names, fs::path const& given)
{
    constexpr std::size_t kMostParts = 16;
    std::string parts;
    std::size_t count = 0;
    for (auto const& name : names)
    {
        std::error_code ignored;
        if (matching(listNames(folder / name, ignored), "*.@(safetensors|index?(.*).json|bin|pt|pth|ckpt|gguf)")
                .empty())
        {
            continue;
        }
        if (++count > kMostParts)
        {
            parts += " and more";
            break;
        }
        parts += (parts.empty() ? "" : ", ") + quote((folder / name).lexically_relative(given).string());
    }
    return parts.empty() ? "" : formatText(". These folders in it have weights, so open one of them: {}", parts);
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

//! Chooses the folder's checkpoint, trying names in the same order as Transformers does.
std::string chooseAmong(fs::path const& folder, std::vector<std::string> const& names)
{
    auto const candidates = listCandidates(names);
    for (auto const* const pattern :
        {"model.safetensors", "model.safetensors.index.json", "*.safetensors.index.json", "*.json", "*.safetensors"})
    {
        auto const found = matching(candidates, pattern);
        if (auto const shard = std::ranges::find_if(found, isShard); shard != found.end())
        {
            fail("it has the shard {}, but no index; download the file that ends in .safetensors.index.json",
                quote(*shard));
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

std::string chooseIn(fs::path const& folder, fs::path const& given)
{
    auto const names = listNames(folder);
    try
    {
        return chooseAmong(folder, names);
    }
    catch (Error const& error)
    {
        fail("{}{}", error.what(), describeParts(folder, names, given));
    }
}

//! Chooses a snapshot in a model's folder of Hugging Face's cache. There is no refs/main if the model was downloaded by
//! its commit.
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

std::string findCheckpoint(std::string const& path)
{
    std::error_code ignored;
    if (!fs::is_directory(path, ignored))
    {
        // A later save may have changed the checkpoint from one file to shards, or back.
        auto const other
            = path.ends_with(kIndexSuffix) ? path.substr(0, path.size() - kIndexSuffix.size()) : indexPathOf(path);
        return !fs::exists(path, ignored) && fs::is_regular_file(other, ignored) ? other : path;
    }
    fs::path const folder{path};
    bool const isCached = fs::is_directory(folder / "snapshots", ignored)
        && (fs::exists(folder / "refs", ignored) || fs::exists(folder / "blobs", ignored));
    return chooseIn(isCached ? chooseSnapshot(folder) : folder, folder);
}

} // namespace

InputFile openCheckpoint(std::string const& path)
{
    // A save that changes a checkpoint between one file and shards can remove the file that was just found. It would
    // take another whole save within the same few microseconds to spoil each further attempt.
    constexpr int kAttempts = 4;
    for (int attempt = 1;; ++attempt)
    {
        try
        {
            auto const file = namingFile(path, [&] { return findCheckpoint(path); });
            return namingFile(file, [&] { return InputFile{file}; });
        }
        catch (Error const&)
        {
            if (attempt == kAttempts)
            {
                throw;
            }
        }
    }
}

} // namespace tensorhold::io
