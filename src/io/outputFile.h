#pragma once

#include "core/descriptor.h"
#include "io/progress.h"

namespace tensorhold::io
{

//! A file that is written under a hidden name, and removed unless it is published. Errors name its path.
class OutputFile
{
public:
    //! It gets the permissions of the file at `path`, or else of `predecessor`, if either exists.
    explicit OutputFile(std::string path, std::string const& predecessor = {});
    OutputFile(OutputFile const&) = delete;
    OutputFile& operator=(OutputFile const&) = delete;
    ~OutputFile();

    void write(std::span<std::byte const> bytes);
    //! In row-major order, as `type`. Waits for `stream` unless the tensor is in pageable memory.
    void write(TensorRef const& tensor, DataType type, StreamRef stream, Progress& progress);

    //! Ends the writing, and waits for the disk.
    void close();
    //! After `close`: gives it its name, in place of any earlier file, and waits for the disk.
    void publish();

    [[nodiscard]] std::string const& getPath() const noexcept
    {
        return mPath;
    }

private:
    [[noreturn]] void failTo(char const* action) const;

    std::string mPath;
    std::string mHidden; //!< Empty once published.
    Descriptor mDescriptor;
    std::size_t mBytes{};
    std::vector<std::byte> mBuffer;
};

//! Throws Error for a name that would be opened as an index.
void checkNameForTensors(std::string const& path);

//! Eight random hexadecimal digits.
[[nodiscard]] std::string makeTag();

} // namespace tensorhold::io
