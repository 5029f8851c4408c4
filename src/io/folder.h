#pragma once

#include "core/descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <functional>
#include <optional>
#include <string>

namespace tensorhold::io
{

//! An open folder. Names in it keep their meaning when it is renamed, or when the working directory changes.
//! A call that fails sets `errno`.
class Folder
{
public:
    //! Opens the folder that the file `path` is in. Throws Error, with the path, if it cannot.
    explicit Folder(std::string const& path);

    [[nodiscard]] int get() const noexcept
    {
        return mDescriptor.get();
    }

    //! `flags` are those of `fstatat`.
    [[nodiscard]] std::optional<struct stat> find(std::string const& name, int flags = AT_SYMLINK_NOFOLLOW) const;
    //! Returns true only if the folder is known to hold nothing of that name.
    [[nodiscard]] bool lacks(std::string const& name) const;
    //! These two also succeed if there is no such file.
    bool remove(std::string const& name) const;
    bool renameIfPresent(std::string const& name, std::string const& newName) const;

    //! False if some names could not be read.
    bool forEachName(std::function<void(std::string const&)> const& visit) const;

    //! Keeps the renames before it ahead of those after it, should the power fail. Not every file system can do this.
    void sync() const;

private:
    Descriptor mDescriptor;
};

} // namespace tensorhold::io
