#include "io/formats/inputFile.h"

#include "core/fail.h"

#include <sys/stat.h>

#include <cerrno>

namespace tensorhold::io
{

bool namesOpenFile(std::string const& path, int descriptor, int folder) noexcept
{
    struct stat named = {};
    struct stat opened = {};
    return fstatat(folder, path.c_str(), &named, 0) == 0 && fstat(descriptor, &opened) == 0
        && named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

InputFile::InputFile(std::string path, int folder)
    : mPath{std::move(path)}
    , mFolder{folder}
{
    if (mPath.find('\0') != std::string::npos)
    {
        fail("a path cannot hold a null character");
    }
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    mDescriptor = Descriptor{openat(folder, mPath.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat status = {};
    if (!mDescriptor || fstat(mDescriptor.get(), &status) != 0)
    {
        failWithErrno("cannot open it");
    }
    if (!S_ISREG(status.st_mode))
    {
        fail("it is not a regular file");
    }
    fcntl(mDescriptor.get(), F_SETFL, 0);
    mSize = static_cast<std::size_t>(status.st_size);
}

Descriptor InputFile::reopen(bool isDirect) const
{
    // Reopen it through the descriptor, since its path may name another file by now.
    auto const link = formatText("/proc/self/fd/{}", mDescriptor.get());
    return Descriptor{open(link.c_str(), O_RDONLY | O_CLOEXEC | (isDirect ? O_DIRECT : 0))};
}

void InputFile::read(
    std::size_t offset, std::span<std::byte> bytes, std::size_t least, Descriptor const& descriptor) const
{
    auto const number = (descriptor ? descriptor : mDescriptor).get();
    for (std::size_t done = 0; done < least;)
    {
        auto const count = pread(number, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
        if (count < 0 && errno != EINTR)
        {
            failWithErrno(formatText("cannot read at byte {}", offset + done));
        }
        if (count == 0)
        {
            fail("it had {} bytes when it was opened, but now ends before byte {}", mSize, offset + least);
        }
        done += count > 0 ? static_cast<std::size_t>(count) : 0;
    }
}

std::string InputFile::readText(std::size_t offset, std::size_t count) const
{
    std::string text(offset < mSize ? std::min(count, mSize - offset) : 0, '\0');
    read(offset, std::as_writable_bytes(std::span{text}), text.size(), {});
    return text;
}

} // namespace tensorhold::io
