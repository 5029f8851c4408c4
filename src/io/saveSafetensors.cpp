#include "io/formats/header.h"
#include "io/formats/index.h"
#include "io/messages.h"
#include "io/publish.h"
#include "io/shardFiles.h"
#include "memory/residency/awakeScope.h"
#include "tensor/refLayout.h"
#include "tensorhold/io/save.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <algorithm>
#include <filesystem>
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
};

std::size_t bytesOf(NamedTensor const& named)
{
    try
    {
        checkRef("saveSafetensors", named.tensor);
        checkCommitted("saving", named.tensor);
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

std::string makeIndexOf(std::vector<Shard> const& shards, std::vector<std::string> const& names)
{
    std::map<std::string, std::string> fileOf;
    std::size_t total = 0;
    for (std::size_t index = 0; index < shards.size(); ++index)
    {
        total += shards[index].bytes;
        for (auto const* const named : shards[index].tensors)
        {
            fileOf.emplace(named->name, names[index]);
        }
    }
    return io::makeIndex(fileOf, total);
}

} // namespace

std::string saveSafetensors(
    std::span<NamedTensor const> tensors, std::string const& path, StreamRef stream, SaveOptions const& options)
{
    io::checkNameForTensors(path);
    auto const shards = io::namingFile(path, [&] { return divide(tensors, options); });
    bool const isSharded = shards.size() > 1;
    auto const makeIndexText = [&](std::vector<std::string> const& names)
    { return io::namingFile(path, [&] { return makeIndexOf(shards, names); }); };
    std::size_t total = 0;
    std::vector<std::string> plainNames; // The shards get their real names once they are all written.
    for (auto const& shard : shards)
    {
        total += shard.bytes;
        plainNames.push_back(io::nameShard(path, plainNames.size(), shards.size()));
    }
    if (isSharded)
    {
        // An index that cannot be written is refused before the data is.
        io::checkReplaceable(io::indexPathOf(path));
        makeIndexText(plainNames);
    }

    std::vector<void const*> addresses;
    std::ranges::transform(
        tensors, std::back_inserter(addresses), [](NamedTensor const& named) { return named.tensor.data; });
    AwakeScope const awake{"saving", addresses};
    Progress progress{options, total};
    io::PendingSave save{path};
    progress.add(0);
    for (std::size_t index = 0; index < shards.size(); ++index)
    {
        auto& file = save.addFile(isSharded ? fs::path{path}.replace_filename(plainNames[index]).string() : path);
        file.write(std::as_bytes(std::span{shards[index].header}));
        for (auto const* const named : shards[index].tensors)
        {
            file.write(named->tensor, named->tensor.type, stream, progress);
        }
        file.close();
    }
    progress.finish();

    if (!isSharded)
    {
        io::publishFile(save);
        return path;
    }
    io::publishShards(save, makeIndexText);
    return io::indexPathOf(path);
}

} // namespace tensorhold
