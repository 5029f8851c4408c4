#pragma once

#include "core/descriptor.h"
#include "io/messages.h"

#include <fcntl.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

// Errors in this folder give the cause alone: the caller adds the file.

namespace tensorhold::io
{

//! Whether `path`, from `folder`, leads to the file that `descriptor` has open.
[[nodiscard]] bool namesOpenFile(std::string const& path, int descriptor, int folder = AT_FDCWD) noexcept;

//! A regular file. It is read and never mapped, so one that shrinks gives an error and no signal. Thread-safe.
class InputFile
{
public:
    //! A relative path starts at `folder`, which must stay open.
    explicit InputFile(std::string path, int folder = AT_FDCWD);

    //! Another description of the same file, since threads that share one contend for it. With `isDirect` it bypasses
    //! the page cache. Empty if it cannot be had.
    [[nodiscard]] Descriptor reopen(bool isDirect) const;

    //! Fills `bytes`, or at least its first `least`, through `descriptor` if that is not empty.
    void read(std::size_t offset, std::span<std::byte> bytes, std::size_t least, Descriptor const& descriptor) const;
    //! Up to `count` bytes.
    [[nodiscard]] std::string readText(std::size_t offset, std::size_t count) const;

    //! Whether its path now names another file, or none.
    [[nodiscard]] bool isReplaced() const noexcept
    {
        return !namesOpenFile(mPath, mDescriptor.get(), mFolder);
    }

    [[nodiscard]] std::string const& getPath() const noexcept
    {
        return mPath;
    }

    //! When it was opened.
    [[nodiscard]] std::size_t getSize() const noexcept
    {
        return mSize;
    }

private:
    std::string mPath;
    int mFolder;
    Descriptor mDescriptor;
    std::size_t mSize{};
};

} // namespace tensorhold::io
