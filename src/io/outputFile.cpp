#include "io/outputFile.h"

#include "copy/host/hostCopy.h"
#include "copy/staging/stagedCopy.h"
#include "io/messages.h"
#include "io/readPlan.h"
#include "tensor/refLayout.h"
#include "tensorhold/core/byteSize.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>

namespace tensorhold::io
{

void checkNameForTensors(std::string const& path)
{
    if (path.ends_with(".json"))
    {
        fail("{:?}: that is the name of an index; save under that of the checkpoint, as model.safetensors", path);
    }
}

bool isWithinFileLimit(std::size_t bytes) noexcept
{
    rlimit limit{};
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

bool writeAt(int descriptor, std::size_t offset, std::span<std::byte const> bytes) noexcept
{
    if (!isWithinFileLimit(offset + bytes.size()))
    {
        errno = EFBIG;
        return false;
    }
    for (std::size_t done = 0; done < bytes.size();)
    {
        auto const count = pwrite(descriptor, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
        if (count < 0 && errno != EINTR)
        {
            return false;
        }
        done += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
    }
    return true;
}

OutputFile::OutputFile(Folder const& folder, std::string hiddenName, std::string shownPath, std::optional<mode_t> mode)
    : mFolder{folder.get()}
    , mHiddenName{std::move(hiddenName)}
    , mShownPath{std::move(shownPath)}
    , mDescriptor{openat(mFolder, mHiddenName.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode.value_or(0666))}
{
    if (!mDescriptor)
    {
        failTo("create it");
    }
    if (mode)
    {
        fchmod(mDescriptor.get(), *mode); // The umask may have removed some of these permissions.
    }
}

void OutputFile::failTo(char const* action) const
{
    auto const code = errno;
    fail("{:?}: cannot {}: {}", mShownPath, action, std::generic_category().message(code));
}

void OutputFile::write(std::span<std::byte const> bytes)
{
    if (mFork.isInherited())
    {
        failForked("saving");
    }
    if (!writeAt(mDescriptor.get(), mBytes, bytes))
    {
        failTo("write it");
    }
    mBytes += bytes.size();
}

void OutputFile::write(TensorRef const& tensor, DataType type, StreamRef stream, Progress& progress)
{
    constexpr std::int64_t kGatheredBytes = 32 * kMiB;
    if (tensor.getSize() == 0)
    {
        return;
    }
    TensorRef stored{fileOrigin(), type, MemoryType::kCPU, -1, tensor.shape, {}};
    setRowMajor(stored);
    auto const plan = planCopy(tensor, stored, "saving");
    std::optional<StreamScope> scope;
    Place from{MemoryType::kCPU};
    if (!isPlainHostMemory(tensor.memory))
    {
        if (scope.emplace(stream).isCapturing())
        {
            fail("a save cannot be captured in a graph");
        }
        from = findPlace(plan.getSourceSpan(), tensor.memory, "saving");
        scope->synchronize();
    }
    // The pieces are in the destination's order, so each one holds the next bytes of the file.
    Pieces const pieces{plan, kGatheredBytes / plan.destinationUnit};
    for (std::size_t index = 0; index < pieces.size(); ++index)
    {
        auto piece = pieces[index];
        auto const bytes = static_cast<std::size_t>(piece.getUnits() * piece.destinationUnit);
        auto const* data = piece.source;
        if (from.is(MemoryType::kGPU) || !piece.isFlat())
        {
            mBuffer.resize(std::max(mBuffer.size(), bytes));
            data = piece.destination = mBuffer.data();
            if (from.is(MemoryType::kGPU))
            {
                download(piece, from, *scope);
            }
            else
            {
                copyOnHost(piece);
            }
        }
        write({data, bytes});
        progress.add(bytes);
    }
}

void OutputFile::close()
{
    mBuffer = std::vector<std::byte>{};
    if (fsync(mDescriptor.get()) != 0)
    {
        failTo("write it");
    }
    mDescriptor = {};
}

void OutputFile::renameTo(std::string const& name)
{
    if (renameat(mFolder, mHiddenName.c_str(), mFolder, name.c_str()) != 0)
    {
        failTo("rename it");
    }
}

} // namespace tensorhold::io
