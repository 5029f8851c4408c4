#pragma once

#include "core/descriptor.h"
#include "core/forkWatch.h"
#include "core/progress.h"
#include "io/folder.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/tensor/tensorRef.h"

#include <optional>

namespace tensorhold::io
{

//! A new file that is written under a hidden name, which its PendingSave chooses and removes.
class OutputFile
{
public:
    //! Errors name `shownPath`. Without `mode`, the umask decides the permissions. `folder` must outlive it.
    OutputFile(Folder const& folder, std::string hiddenName, std::string shownPath, std::optional<mode_t> mode);

    void write(std::span<std::byte const> bytes);
    //! Writes the tensor in row-major order, converted to `type`. Waits for `stream` unless the tensor is in pageable
    //! memory.
    void write(TensorRef const& tensor, DataType type, StreamRef stream, Progress& progress);

    //! Ends the writing, and waits for the disk.
    void close();
    //! Gives the file its final name, replacing any earlier file of that name. Call `close` first.
    void renameTo(std::string const& name);

    [[nodiscard]] std::string const& getHiddenName() const noexcept
    {
        return mHiddenName;
    }

private:
    [[noreturn]] void failTo(char const* action) const;

    int mFolder;
    std::string mHiddenName;
    std::string mShownPath;
    Descriptor mDescriptor;
    std::size_t mBytes{};
    std::vector<std::byte> mBuffer;
    ForkWatch mFork;
};

//! Throws Error for a name that would be opened as an index.
void checkNameForTensors(std::string const& path);

//! Whether this process may make a file of that size. Trying a larger one would raise a signal.
[[nodiscard]] bool isWithinFileLimit(std::size_t bytes) noexcept;

//! Writes all of `bytes`, or returns false and sets `errno`.
[[nodiscard]] bool writeAt(int descriptor, std::size_t offset, std::span<std::byte const> bytes) noexcept;

} // namespace tensorhold::io
