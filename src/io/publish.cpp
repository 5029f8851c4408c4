#include "io/publish.h"

#include "io/formats/index.h"
#include "io/messages.h"
#include "io/shardFiles.h"
#include "tensorhold/io/save.h"

namespace tensorhold::io
{
namespace
{

//! Chooses names for new shards. It avoids files that exist and names that the earlier index lists, or that index could
//! open a mix of two saves.
std::vector<std::string> findFreeNames(
    PendingSave const& save, std::size_t count, std::vector<std::string> const& earlier, std::string tag)
{
    std::vector<std::string> names;
    while (names.size() < count)
    {
        auto const& name = names.emplace_back(nameShard(save.getName(), names.size(), count, tag));
        if (save.getFolder().find(name) || std::ranges::find(earlier, name) != earlier.end())
        {
            names.clear();
            tag = makeTag();
        }
    }
    return names;
}

std::string makeJournal(PendingSave const& save, std::vector<std::string> const& shards, LitterIf condition)
{
    std::string journal;
    for (auto const& name : shards)
    {
        journal += makeJournalEntry(save.getFolder(), name, name, condition);
    }
    return journal;
}

void checkRetired(PendingSave const& save, std::string const& name, bool isGone)
{
    if (!isGone)
    {
        auto const cause = std::generic_category().message(errno);
        fail("{:?} is saved, but the earlier {:?} cannot be removed: {}", save.getShownPath(), name, cause);
    }
}

void removeEarlierShards(PendingSave const& save, std::vector<std::string> const& shards)
{
    save.getFolder().sync();
    for (auto const& name : shards)
    {
        checkRetired(save, name, save.getFolder().remove(name));
    }
}

} // namespace

void publishFile(PendingSave& save)
{
    save.takeTurn();
    auto const& folder = save.getFolder();
    auto const earlier = listShards(folder, save.getName());
    if (earlier)
    {
        save.writeJournal(makeJournal(save, *earlier, LitterIf::kINDEX_IS_HIDDEN));
    }
    save.getFiles().front().renameTo(save.getName());
    folder.sync();
    if (earlier)
    {
        auto const index = indexPathOf(save.getName());
        checkRetired(save, index, folder.renameIfPresent(index, save.getHiddenIndexName()));
        removeEarlierShards(save, *earlier);
    }
}

void publishShards(
    PendingSave& save, std::function<std::string(std::vector<std::string> const& names)> const& makeIndexText)
{
    bool const hasLocks = save.takeTurn();
    auto const& folder = save.getFolder();
    auto const earlier = listShards(folder, save.getName()).value_or(std::vector<std::string>{});
    // Without locks, only a random tag keeps two saves from choosing the same names.
    auto const names = findFreeNames(save, save.getFiles().size(), earlier, hasLocks ? "" : makeTag());

    auto index = save.makeIndexFile();
    auto const text = makeIndexText(names);
    index.write(std::as_bytes(std::span{text}));
    index.close();

    auto journal = makeJournal(save, earlier, LitterIf::kINDEX_IS_PUBLISHED);
    auto file = save.getFiles().begin();
    for (auto const& name : names)
    {
        journal += makeJournalEntry(folder, name, file++->getHiddenName(), LitterIf::kINDEX_IS_HIDDEN);
    }
    save.writeJournal(journal);

    file = save.getFiles().begin();
    for (auto const& name : names)
    {
        file++->renameTo(name);
    }
    folder.sync();
    index.renameTo(indexPathOf(save.getName()));
    folder.sync();
    checkRetired(save, save.getName(), folder.remove(save.getName()));
    removeEarlierShards(save, earlier);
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
