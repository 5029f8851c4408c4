#include "io/formats/header.h"
#include "io/formats/index.h"
#include "io/messages.h"
#include "io/outputFile.h"
#include "tensor/refLayout.h"
#include "tensorhold/io/save.h"

#include <fnmatch.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <list>
#include <set>

namespace tensorhold
{
namespace
{

namespace fs = std::filesystem;

struct Shard
{
    std::vector<NamedTensor const*> tensors{};
    std::size_t bytes{};
    std::string header{};
    std::string name{};
};

std::size_t bytesOf(NamedTensor const& named)
{
    try
    {
        checkRef("saveSafetensors", named.tensor);
        return io::countBytes(named.tensor.shape, named.tensor.type);
    }
    catch (Error const& error)
    {
        fail("in {}: {}", io::quote(named.name), error.what());
    }
}

std::vector<Shard> divide(std::span<NamedTensor const> tensors, SaveOptions const& options)
{
    std::vector<Shard> shards(1);
    std::set<std::string_view> names;
    for (auto const& named : tensors)
    {
        if (!names.insert(named.name).second)
        {
            fail("{} is given twice", io::quote(named.name));
        }
        auto const bytes = bytesOf(named);
        if (shards.back().bytes != 0 && bytes != 0 && shards.back().bytes + bytes > options.shardBytes)
        {
            shards.emplace_back();
        }
        shards.back().tensors.push_back(&named);
        shards.back().bytes += bytes;
    }
    for (auto& shard : shards)
    {
        // Wide types first, so that every tensor is aligned for those who map the file.
        std::ranges::stable_sort(shard.tensors, std::greater{},
            [](NamedTensor const* named) { return common::getDTypeSizeInBits(named->tensor.type); });
        io::Header header{.metadata = options.metadata};
        std::size_t offset = 0;
        for (auto const* const named : shard.tensors)
        {
            header.tensors.push_back({named->name, named->tensor.type, named->tensor.shape, offset, bytesOf(*named)});
            offset += header.tensors.back().bytes;
        }
        shard.header = io::makeSafetensorsHeader(header);
    }
    return shards;
}

//! No shard takes the name of a file that exists: a crash could else leave the earlier index over a mix of two saves.
void nameShards(std::vector<Shard>& shards, fs::path const& path)
{
    for (std::string tag;; tag = '.' + io::makeTag())
    {
        bool areFree = true;
        for (std::size_t index = 0; index < shards.size(); ++index)
        {
            auto& name = shards[index].name = formatText("{}-{:05}-of-{:05}{}{}", path.stem().string(), index + 1,
                shards.size(), tag, path.extension().string());
            std::error_code ignored;
            areFree = areFree && !fs::exists(fs::symlink_status(fs::path{path}.replace_filename(name), ignored));
        }
        if (areFree)
        {
            return;
        }
    }
}

bool isShardOf(std::string const& name, fs::path const& path)
{
    auto const stem = path.stem().string();
    auto const extension = path.extension().string();
    if (name.size() > NAME_MAX || name.size() <= stem.size() + extension.size() || !name.starts_with(stem)
        || !name.ends_with(extension))
    {
        return false;
    }
    auto const numbers = name.substr(stem.size(), name.size() - stem.size() - extension.size());
    return fnmatch("-+([0-9])-of-+([0-9])?(.+([0-9a-f]))", numbers.c_str(), FNM_EXTMATCH) == 0;
}

//! The index, and those of its shards that are named after `path`. Nothing if it is no index.
std::vector<fs::path> listShardedFiles(fs::path const& path, std::string const& indexPath)
{
    std::vector<fs::path> files{indexPath};
    try
    {
        for (auto const& name : io::readIndex(io::InputFile{indexPath}).files)
        {
            if (isShardOf(name, path))
            {
                files.push_back(fs::path{path}.replace_filename(name));
            }
        }
    }
    catch (Error const&)
    {
        files.clear();
    }
    return files;
}

void publishAll(std::list<io::OutputFile>& files)
{
    auto next = files.begin();
    try
    {
        for (; next != files.end(); ++next)
        {
            next->publish();
        }
    }
    catch (Error const&)
    {
        // Only the last replaces a file.
        std::for_each(files.begin(), next, [](io::OutputFile const& file) { unlink(file.getPath().c_str()); });
        throw;
    }
}

} // namespace

std::string saveSafetensors(
    std::span<NamedTensor const> tensors, std::string const& path, StreamRef stream, SaveOptions const& options)
{
    io::checkNameForTensors(path);
    auto shards = io::namingFile(path, [&] { return divide(tensors, options); });
    bool const isSharded = shards.size() > 1;
    auto const indexPath = path + std::string{io::kIndexSuffix};
    std::size_t total = 0;
    std::map<std::string, std::string> fileOf;
    std::string index;
    if (isSharded)
    {
        io::OutputFile const couldBeWritten{path};
        nameShards(shards, path);
    }
    for (auto const& shard : shards)
    {
        total += shard.bytes;
        for (auto const* const named : isSharded ? std::span{shard.tensors} : std::span<NamedTensor const* const>{})
        {
            fileOf.emplace(named->name, shard.name);
        }
    }
    if (isSharded)
    {
        index = io::namingFile(path, [&] { return io::makeIndex(fileOf, total); });
    }

    auto outdated = listShardedFiles(path, indexPath);
    std::error_code ignored;
    auto const predecessor = fs::exists(path, ignored) || outdated.empty() ? path : outdated.back().string();
    outdated.insert(outdated.begin(), path);

    io::Progress progress{options, total};
    progress.add(0);
    std::list<io::OutputFile> files;
    for (auto const& shard : shards)
    {
        auto& file
            = files.emplace_back(isSharded ? fs::path{path}.replace_filename(shard.name).string() : path, predecessor);
        file.write(std::as_bytes(std::span{shard.header}));
        for (auto const* const named : shard.tensors)
        {
            file.write(named->tensor, named->tensor.type, stream, progress);
        }
        file.close();
    }
    if (isSharded)
    {
        files.emplace_back(indexPath, predecessor).write(std::as_bytes(std::span{index}));
        files.back().close();
    }
    progress.finish();

    std::erase_if(outdated,
        [&](fs::path const& earlier)
        { return std::ranges::count(files, earlier.string(), &io::OutputFile::getPath) != 0; });
    publishAll(files);
    for (auto const& file : outdated)
    {
        if (unlink(file.c_str()) != 0 && errno != ENOENT && errno != ENAMETOOLONG)
        {
            io::failWithErrno(formatText("{:?} is saved, but the earlier {:?} cannot be removed", path, file.string()));
        }
    }
    return files.back().getPath();
}

} // namespace tensorhold
