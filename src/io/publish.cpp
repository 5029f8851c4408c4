#include "io/publish.h"

#include "io/formats/index.h"
#include "io/messages.h"
#include "io/shardFiles.h"
#include "tensorhold/io/save.h"

#include <fcntl.h>

namespace tensorhold::io
{
namespace
{

namespace fs = std::filesystem;

fs::path besideSave(PendingSave const& save, std::string const& name)
{
    return fs::path{save.getPath()}.replace_filename(name);
}

//! Keeps the renames before it ahead of those after it, should the power fail. Not every file system can do this.
void syncFolder(PendingSave const& save)
{
    if (Descriptor const folder{open(save.getPath().parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)})
    {
        fsync(folder.get());
    }
}

//! No shard takes the name of a file that exists, or one that the earlier index lists: that index could else open a
//! mix of two saves.
std::vector<std::string> findFreeNames(
    PendingSave const& save, std::size_t count, std::vector<std::string> const& earlier, std::string tag)
{
    std::vector<std::string> names;
    while (names.size() < count)
    {
        auto const& name = names.emplace_back(nameShard(save.getPath(), names.size(), count, tag));
        if (std::error_code ignored; fs::exists(fs::symlink_status(besideSave(save, name), ignored))
            || std::ranges::find(earlier, name) != earlier.end())
        {
            names.clear();
            tag = makeTag();
        }
    }
    return names;
}

std::string makeJournal(PendingSave const& save, std::vector<std::string> const& shards)
{
    std::string journal;
    for (auto const& name : shards)
    {
        journal += makeJournalEntry(name, besideSave(save, name));
    }
    return journal;
}

void removeEarlier(PendingSave const& save, fs::path const& file)
{
    if (unlink(file.c_str()) != 0 && errno != ENOENT && errno != ENAMETOOLONG)
    {
        auto const cause = std::generic_category().message(errno);
        fail("{:?} is saved, but the earlier {:?} cannot be removed: {}", save.getShownPath(), file.string(), cause);
    }
}

//! Removes the single file or the index that the new checkpoint has not replaced, and then the earlier shards.
void retireEarlier(PendingSave const& save, fs::path const& unreplaced, std::vector<std::string> const& shards)
{
    removeEarlier(save, unreplaced);
    syncFolder(save);
    for (auto const& name : shards)
    {
        removeEarlier(save, besideSave(save, name));
    }
}

} // namespace

void publishFile(PendingSave& save)
{
    save.takeTurn();
    auto const earlier = listShards(save.getPath());
    if (earlier)
    {
        save.writeJournal(makeJournal(save, *earlier));
    }
    save.getFiles().front().renameTo(save.getPath());
    syncFolder(save);
    if (earlier)
    {
        retireEarlier(save, indexPathOf(save.getPath()), *earlier);
    }
}

void publishShards(
    PendingSave& save, std::function<std::string(std::vector<std::string> const& names)> const& makeIndexText)
{
    bool const hasLocks = save.takeTurn();
    auto const earlier = listShards(save.getPath()).value_or(std::vector<std::string>{});
    // Without locks, only a random tag keeps two saves from choosing the same names.
    auto const names = findFreeNames(save, save.getFiles().size(), earlier, hasLocks ? "" : makeTag());

    auto& index = save.addFile(indexPathOf(save.getShownPath()));
    auto const text = makeIndexText(names);
    index.write(std::as_bytes(std::span{text}));
    index.close();

    auto journal = makeJournal(save, earlier);
    auto file = save.getFiles().begin();
    for (auto const& name : names)
    {
        journal += makeJournalEntry(name, file++->getHiddenPath());
    }
    save.writeJournal(journal);

    file = save.getFiles().begin();
    for (auto const& name : names)
    {
        file++->renameTo(besideSave(save, name));
    }
    syncFolder(save);
    index.renameTo(indexPathOf(save.getPath()));
    syncFolder(save);
    retireEarlier(save, save.getPath(), earlier);
}

} // namespace tensorhold::io

void tensorhold::detail::replaceFile(std::string const& path, std::string_view content)
{
    io::PendingSave save{path};
    auto& file = save.addFile(path);
    file.write(std::as_bytes(std::span{content}));
    file.close();
    io::publishFile(save);
}
