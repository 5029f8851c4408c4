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

#include <map>

namespace tensorhold::io
{
namespace
{

namespace fs = std::filesystem;

//! The permissions of the single file at `path`, or else those of its last shard or its index.
std::optional<mode_t> findEarlierMode(fs::path const& path)
{
    struct stat status = {};
    if (stat(path.c_str(), &status) != 0)
    {
        auto const shards = listShards(path);
        bool const hasShard
            = shards && !shards->empty() && stat(fs::path{path}.replace_filename(shards->back()).c_str(), &status) == 0;
        if (!hasShard && (!shards || stat(indexPathOf(path).c_str(), &status) != 0))
        {
            return std::nullopt;
        }
    }
    return status.st_mode & 0777;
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
    , mTag{makeTag()}
{
    checkReplaceable(mShownPath);
    std::error_code error;
    mPath = fs::absolute(mShownPath, error);
    if (error)
    {
        fail("{:?}: cannot find the working directory: {}", mShownPath, error.message());
    }
    auto const name = mPath.filename().string();
    mPrefix = formatText(".tensorhold-{:08x}", crc32_z(0, reinterpret_cast<Bytef const*>(name.data()), name.size()));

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
    // The count spares a save that is alone the listing of its folder, which may hold a million arrays.
    auto const earlierSaves = countSaves();
    if (earlierSaves != 0)
    {
        removeKilledSaves();
    }
    if (isWithinFileLimit(earlierSaves + 1))
    {
        static_cast<void>(ftruncate(mTurn->get(), earlierSaves + 1) == 0);
    }
    auto const journal = hiddenPath('-' + mTag + ".journal");
    if (!mJournal.emplace(journal, O_RDWR | O_CREAT | O_EXCL))
    {
        failToCreate(journal);
    }
    fchmod(mJournal->get(), 0644); // The next save may be another user's.
    mJournal->take(LOCK_EX);
    mMode = findEarlierMode(mPath);
}

void PendingSave::end() noexcept
{
    for (auto const& file : mFiles)
    {
        unlink(file.getHiddenPath().c_str());
    }
    mFiles.clear();
    detail::logFailure(
        [this]
        {
            // Someone has removed the folder, with all that was to be cleared away.
            if (access(mPath.parent_path().c_str(), F_OK) != 0)
            {
                return;
            }
            takeTurn();
            bool const isSettled = !mJournal || !*mJournal || settleJournal(mTag, *mJournal);
            mJournal.reset();
            if ((countSaves() == 1 || removeKilledSaves()) && isSettled)
            {
                unlink(hiddenPath(".lock").c_str());
            }
        });
}

OutputFile& PendingSave::addFile(std::string shownPath)
{
    if (mFork.isInherited())
    {
        failForked("saving");
    }
    return mFiles.emplace_back(hiddenPath(formatText("-{}-{}.tmp", mTag, mFiles.size())), std::move(shownPath), mMode);
}

bool PendingSave::takeTurn()
{
    if (mFork.isInherited())
    {
        failForked("saving");
    }
    auto const lock = hiddenPath(".lock");
    // The save that had the turn before may have removed the file that this one waited on.
    while (!mTurn || !*mTurn || !namesOpenFile(lock, mTurn->get()))
    {
        if (!mTurn.emplace(lock, O_RDWR | O_CREAT | O_NOFOLLOW))
        {
            failToCreate(lock);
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
    fail("{:?}: cannot create {:?} beside it: {}", mShownPath, fs::path{hidden}.filename().string(), cause);
}

std::string PendingSave::hiddenPath(std::string const& rest) const
{
    return fs::path{mPath}.replace_filename(mPrefix + rest);
}

off_t PendingSave::countSaves() const
{
    return lseek(mTurn->get(), 0, SEEK_END);
}

bool PendingSave::removeKilledSaves() const
{
    auto const pattern = mPrefix + "-+([0-9a-f])@(.journal|-+([0-9]).tmp)";
    std::map<std::string, std::vector<fs::path>> filesByTag;
    std::error_code error;
    for (fs::directory_iterator next{mPath.parent_path(), error}; !error && next != fs::directory_iterator{};
         next.increment(error))
    {
        if (auto const name = next->path().filename().string();
            fnmatch(pattern.c_str(), name.c_str(), FNM_EXTMATCH) == 0)
        {
            filesByTag[name.substr(mPrefix.size() + 1, mTag.size())].push_back(next->path());
        }
    }

    bool areAllGone = !error;
    for (auto const& [tag, files] : filesByTag)
    {
        FileLock journal{hiddenPath('-' + tag + ".journal"), O_RDONLY | O_NOFOLLOW | O_NONBLOCK};
        bool const isOver = journal ? journal.take(LOCK_SH | LOCK_NB) == FileLock::Outcome::kHELD : errno == ENOENT;
        auto const removeData
            = [](fs::path const& file) { return file.extension() != ".tmp" || unlink(file.c_str()) == 0; };
        if (!isOver || !std::ranges::all_of(files, removeData) || (journal && !settleJournal(tag, journal)))
        {
            areAllGone = false;
        }
    }
    return areAllGone;
}

bool PendingSave::settleJournal(std::string const& tag, FileLock const& journal) const
{
    std::string entries(std::max<off_t>(lseek(journal.get(), 0, SEEK_END), 0), '\0');
    return pread(journal.get(), entries.data(), entries.size(), 0) == std::ssize(entries)
        && removeUnlistedShards(mPath, entries)
        && (unlink(hiddenPath('-' + tag + ".journal").c_str()) == 0 || errno == ENOENT);
}

} // namespace tensorhold::io
