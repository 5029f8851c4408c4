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

    //! Opens the same file again, since threads that share one open file contend for it. With `isDirect`, reads bypass
    //! the page cache. The result is empty if that fails.
    [[nodiscard]] Descriptor reopen(bool isDirect) const;

    //! Reads into `bytes` from `offset`, and throws Error if fewer than `least` bytes arrive. It reads through
    //! `descriptor`, which comes from `reopen`, unless that is empty.
    void read(std::size_t offset, std::span<std::byte> bytes, std::size_t least, Descriptor const& descriptor) const;
    //! Reads up to `count` bytes from `offset`.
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

    //! Returns the size that the file had when it was opened.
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
