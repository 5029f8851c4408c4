#include "io/folder.h"

#include "io/messages.h"

#include <dirent.h>

#include <cstdio>
#include <filesystem>
#include <memory>

namespace tensorhold::io
{
namespace
{

bool wasAbsent()
{
    return errno == ENOENT || errno == ENAMETOOLONG;
}

} // namespace

// O_PATH needs no right to read the folder.
Folder::Folder(std::string const& path)
    : mDescriptor{open(std::filesystem::path{path}.replace_filename(".").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)}
{
    if (!mDescriptor)
    {
        failWithErrno(formatText("{:?}: cannot open its folder", path));
    }
}

std::optional<struct stat> Folder::find(std::string const& name, int flags) const
{
    struct stat status = {};
    return fstatat(get(), name.c_str(), &status, flags) == 0 ? std::optional{status} : std::nullopt;
}

bool Folder::lacks(std::string const& name) const
{
    return !find(name) && wasAbsent();
}

bool Folder::remove(std::string const& name) const
{
    return unlinkat(get(), name.c_str(), 0) == 0 || wasAbsent();
}

bool Folder::renameIfPresent(std::string const& name, std::string const& newName) const
{
    return renameat(get(), name.c_str(), get(), newName.c_str()) == 0 || wasAbsent();
}

bool Folder::forEachName(std::function<void(std::string const&)> const& visit) const
{
    auto const descriptor = openat(get(), ".", O_RDONLY | O_CLOEXEC);
    std::unique_ptr<DIR, int (*)(DIR*)> const listing{fdopendir(descriptor), closedir};
    if (!listing)
    {
        Descriptor const unused{descriptor};
        return false;
    }
    for (errno = 0; auto const* const entry = readdir(listing.get()); errno = 0)
    {
        visit(entry->d_name);
    }
    return errno == 0;
}

void Folder::sync() const
{
    if (Descriptor const readable{openat(get(), ".", O_RDONLY | O_CLOEXEC)})
    {
        fsync(readable.get());
    }
}

} // namespace tensorhold::io
