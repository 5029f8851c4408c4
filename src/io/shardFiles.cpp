#include "io/shardFiles.h"

#include "io/formats/index.h"

#include <fnmatch.h>

#include <algorithm>
#include <climits>
#include <random>
#include <sstream>

namespace tensorhold::io
{
namespace
{

namespace fs = std::filesystem;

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

} // namespace

std::string makeTag()
{
    return formatText("{:08x}", std::random_device{}());
}

std::string nameShard(fs::path const& path, std::size_t index, std::size_t count, std::string const& tag)
{
    return formatText("{}-{:05}-of-{:05}{}{}{}", path.stem().string(), index + 1, count, tag.empty() ? "" : ".", tag,
        path.extension().string());
}

std::optional<std::vector<std::string>> listShards(Folder const& folder, fs::path const& path)
{
    try
    {
        auto names = readIndex(InputFile{indexPathOf(path), folder.get()}).files;
        std::erase_if(names, [&](std::string const& name) { return !isShardOf(name, path); });
        return names;
    }
    catch (Error const&)
    {
        return std::nullopt;
    }
}

std::string makeJournalEntry(Folder const& folder, std::string const& name, std::string const& file, LitterIf condition)
{
    auto const status = folder.find(file);
    if (!status)
    {
        return {};
    }
    return formatText("{}{},{}.{:09} {}{}", static_cast<char>(condition), status->st_size, status->st_mtim.tv_sec,
        status->st_mtim.tv_nsec, name, '\0');
}

bool removeLitter(Folder const& folder, fs::path const& path, std::string const& journal, LitterIf state)
{
    if (journal.empty())
    {
        return true;
    }
    auto const listed = listShards(folder, path);
    if (!listed && !folder.lacks(indexPathOf(path)))
    {
        return false; // There is an index that cannot be read just now, and it may list any of them.
    }
    bool areAllGone = true;
    std::istringstream entries{journal};
    for (std::string entry; std::getline(entries, entry, '\0');)
    {
        auto const name = entry.substr(entry.find(' ') + 1);
        bool const isListed = listed && std::ranges::find(*listed, name) != listed->end();
        if (!isListed && isShardOf(name, path) && makeJournalEntry(folder, name, name, state) == entry + '\0'
            && !folder.remove(name))
        {
            areAllGone = false;
        }
    }
    return areAllGone;
}

} // namespace tensorhold::io
