#pragma once

#include "core/fileLock.h"
#include "core/forkWatch.h"
#include "io/outputFile.h"

#include <list>
#include <optional>

namespace tensorhold::io
{

//! One save's hidden files, from its start to its end. Saves of one path write side by side, and take turns to start,
//! to publish and to end. With P for a checksum of the path's file name, and T for the save's random tag, there are:
//!
//!     .tensorhold-P.lock       Locked for a turn. It grows by a byte for each save, and the last one removes it.
//!     .tensorhold-P-T.journal  Locked while the save runs. It names the shards that a kill could leave unlisted.
//!     .tensorhold-P-T-N.tmp    The files that the save writes.
//!     .tensorhold-P-T.index    The new index until it is published, or the earlier one that a single file retires.
//!
//! The others exist only while the lock does. A save whose journal is not locked has been killed, and every other
//! save of that path removes its files as it starts and as it ends.
class PendingSave
{
public:
    //! Throws Error unless `path` is free or a regular file, in a folder that can be written.
    explicit PendingSave(std::string path);
    PendingSave(PendingSave const&) = delete;
    PendingSave& operator=(PendingSave const&) = delete;
    ~PendingSave();

    //! A new file, with the permissions of the earlier checkpoint. Its errors name `shownPath`.
    OutputFile& addFile(std::string shownPath);

    //! Like addFile, but makes the hidden index, which is not among `getFiles`.
    [[nodiscard]] OutputFile makeIndexFile() const;

    [[nodiscard]] std::string getHiddenIndexName() const
    {
        return nameHidden(mTag, ".index");
    }

    //! Waits until no other save of the path has its turn, and keeps the turn to the end. False where the file system
    //! has no locks, so that others do not wait.
    bool takeTurn();

    //! Writes the journal and waits until it is on the disk. The entries come from makeJournalEntry.
    void writeJournal(std::string const& entries);

    [[nodiscard]] std::list<OutputFile>& getFiles() noexcept
    {
        return mFiles;
    }

    //! Returns the path as the caller gave it, for messages.
    [[nodiscard]] std::string const& getShownPath() const noexcept
    {
        return mShownPath;
    }

    [[nodiscard]] Folder const& getFolder() const noexcept
    {
        return mFolder;
    }

    //! The checkpoint's name in that folder.
    [[nodiscard]] std::string const& getName() const noexcept
    {
        return mName;
    }

private:
    void start();
    void end() noexcept;

    [[noreturn]] void failToCreate(std::string const& hidden) const;
    [[nodiscard]] std::string nameHidden(std::string const& tag, std::string const& ending) const;
    //! How many saves have started since the lock file was made.
    [[nodiscard]] off_t countSaves() const;
    //! Returns whether no hidden file but the lock remains.
    bool removeKilledSaves() const;
    //! Removes the leftover shards that a save's journal names, then the journal and the hidden index. Returns false if
    //! any of them stays, so that a later save tries again.
    bool settleJournal(std::string const& tag, FileLock const& journal) const;

    std::string mShownPath;
    Folder mFolder;
    std::string mName;
    std::string mPrefix; //!< `.tensorhold-P`
    std::string mLockName;
    std::string mTag;
    std::optional<mode_t> mMode;
    std::optional<FileLock> mTurn;
    bool mHasLocks{};
    std::optional<FileLock> mJournal;
    std::list<OutputFile> mFiles;
    ForkWatch mFork;
};

//! Throws Error if something other than a regular file is at `path`.
void checkReplaceable(std::string const& path);

} // namespace tensorhold::io
