#include "io/pendingSave.h"

#include "io/formats/index.h"
#include "io/messages.h"
#include "io/shardFiles.h"
#include "tensorhold/core/log.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <zlib.h>

#include <filesystem>
#include <map>

namespace tensorhold::io
{
namespace
{

namespace fs = std::filesystem;

//! The permissions of the single file `name`, or else those of its last shard or its index.
std::optional<mode_t> findEarlierMode(Folder const& folder, std::string const& name)
{
    auto status = folder.find(name, 0);
    if (auto const shards = status ? std::nullopt : listShards(folder, name))
    {
        status = shards->empty() ? std::nullopt : folder.find(shards->back(), 0);
        status = status ? status : folder.find(indexPathOf(name), 0);
    }
    return status ? std::optional<mode_t>{status->st_mode & 0777} : std::nullopt;
}

Folder openFolderOfOutput(std::string const& path)
{
    checkReplaceable(path);
    return Folder{path};
}

} // namespace

void checkReplaceable(std::string const& path)
{
    struct stat status = {};
    if (!fs::path{path}.has_filename() || path.find('\0') != std::string::npos
        || (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)))
    {
        fail("{:?}: the output needs the name of a regular file", path);
    }
}

PendingSave::PendingSave(std::string path)
    : mShownPath{std::move(path)}
    , mFolder{openFolderOfOutput(mShownPath)}
    , mName{fs::path{mShownPath}.filename()}
    , mPrefix{formatText(".tensorhold-{:08x}", crc32_z(0, reinterpret_cast<Bytef const*>(mName.data()), mName.size()))}
    , mLockName{mPrefix + ".lock"}
    , mTag{makeTag()}
{
    takeTurn();
    try
    {
        start();
    }
    catch (...)
    {
        end();
        throw;
    }
    mTurn.reset();
}

PendingSave::~PendingSave()
{
    // A child that was forked in a progress callback leaves its parent's files alone.
    if (!mFork.isInherited())
    {
        end();
    }
}

void PendingSave::start()
{
    // If no other save has started, there is nothing to clear up. That avoids listing the folder, which may hold a
    // million files.
    auto const earlierSaves = countSaves();
    if (earlierSaves != 0)
    {
        removeKilledSaves();
    }
    if (isWithinFileLimit(earlierSaves + 1))
    {
        static_cast<void>(ftruncate(mTurn->get(), earlierSaves + 1) == 0);
    }
    auto const journal = nameHidden(mTag, ".journal");
    if (!mJournal.emplace(journal, O_RDWR | O_CREAT | O_EXCL, mFolder.get()))
    {
        failToCreate(journal);
    }
    fchmod(mJournal->get(), 0644); // The next save may be another user's.
    mJournal->take(LOCK_EX);
    mMode = findEarlierMode(mFolder, mName);
}

void PendingSave::end() noexcept
{
    for (auto const& file : mFiles)
    {
        mFolder.remove(file.getHiddenName());
    }
    mFiles.clear();
    detail::logFailure(
        [this]
        {
            // Someone has removed the folder, so nothing is left to clear up.
            if (mFolder.lacks(mLockName) && mFolder.lacks(nameHidden(mTag, ".journal")))
            {
                return;
            }
            takeTurn();
            bool const isSettled = !mJournal || !*mJournal || settleJournal(mTag, *mJournal);
            mJournal.reset();
            if ((countSaves() == 1 || removeKilledSaves()) && isSettled)
            {
                mFolder.remove(mLockName);
            }
        });
}

OutputFile& PendingSave::addFile(std::string shownPath)
{
    if (mFork.isInherited())
    {
        failForked("saving");
    }
    return mFiles.emplace_back(
        mFolder, nameHidden(mTag, formatText("-{}.tmp", mFiles.size())), std::move(shownPath), mMode);
}

OutputFile PendingSave::makeIndexFile() const
{
    return {mFolder, getHiddenIndexName(), indexPathOf(mShownPath), mMode};
}

bool PendingSave::takeTurn()
{
    if (mFork.isInherited())
    {
        failForked("saving");
    }
    // The save that had the turn before may have removed the file that this one waited on.
    while (!mTurn || !*mTurn || !namesOpenFile(mLockName, mTurn->get(), mFolder.get()))
    {
        // In a sticky folder, fs.protected_regular refuses O_CREAT for a file that another user has made.
        bool const isMissing = !mTurn.emplace(mLockName, O_RDWR | O_NOFOLLOW, mFolder.get()) && errno == ENOENT;
        if (isMissing && !mTurn.emplace(mLockName, O_RDWR | O_CREAT | O_EXCL, mFolder.get()) && errno == EEXIST)
        {
            continue;
        }
        if (!*mTurn)
        {
            failToCreate(mLockName);
        }
        fchmod(mTurn->get(), 0666); // The next save may be another user's.
        mHasLocks = mTurn->take(LOCK_EX) == FileLock::Outcome::kHELD;
    }
    return mHasLocks;
}

void PendingSave::writeJournal(std::string const& entries)
{
    if (!entries.empty()
        && (!writeAt(mJournal->get(), 0, std::as_bytes(std::span{entries})) || fsync(mJournal->get()) != 0))
    {
        failWithErrno(formatText("{:?}: cannot write it", mShownPath));
    }
}

void PendingSave::failToCreate(std::string const& hidden) const
{
    auto const cause = std::generic_category().message(errno);
    fail("{:?}: cannot create {:?} beside it: {}", mShownPath, hidden, cause);
}

std::string PendingSave::nameHidden(std::string const& tag, std::string const& ending) const
{
    return mPrefix + '-' + tag + ending;
}

off_t PendingSave::countSaves() const
{
    return lseek(mTurn->get(), 0, SEEK_END);
}

bool PendingSave::removeKilledSaves() const
{
    auto const pattern = mPrefix + "-+([0-9a-f])@(.journal|.index|-+([0-9]).tmp)";
    std::map<std::string, std::vector<std::string>> filesByTag;
    bool areAllGone = mFolder.forEachName(
        [&](std::string const& name)
        {
            if (fnmatch(pattern.c_str(), name.c_str(), FNM_EXTMATCH) == 0)
            {
                filesByTag[name.substr(mPrefix.size() + 1, mTag.size())].push_back(name);
            }
        });
    for (auto const& [tag, files] : filesByTag)
    {
        FileLock journal{nameHidden(tag, ".journal"), O_RDONLY | O_NOFOLLOW | O_NONBLOCK, mFolder.get()};
        bool const isOver = journal ? journal.take(LOCK_SH | LOCK_NB) == FileLock::Outcome::kHELD : errno == ENOENT;
        auto const removeData
            = [this](std::string const& file) { return !file.ends_with(".tmp") || mFolder.remove(file); };
        if (!isOver || !std::ranges::all_of(files, removeData) || !settleJournal(tag, journal))
        {
            areAllGone = false;
        }
    }
    return areAllGone;
}

bool PendingSave::settleJournal(std::string const& tag, FileLock const& journal) const
{
    auto const index = nameHidden(tag, ".index");
    auto const state = mFolder.lacks(index) ? LitterIf::kINDEX_IS_PUBLISHED : LitterIf::kINDEX_IS_HIDDEN;
    std::string entries(journal ? std::max<off_t>(lseek(journal.get(), 0, SEEK_END), 0) : 0, '\0');
    // The hidden index goes last, since without it the journal would read as that of a published save.
    return (entries.empty() || pread(journal.get(), entries.data(), entries.size(), 0) == std::ssize(entries))
        && removeLitter(mFolder, mName, entries, state) && mFolder.remove(nameHidden(tag, ".journal"))
        && mFolder.remove(index);
}

} // namespace tensorhold::io
