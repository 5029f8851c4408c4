#include "tensorhold/io/rawFile.h"

#include "io/loader.h"
#include "io/messages.h"

namespace tensorhold
{

struct RawFile::State
{
    io::InputFile file;
};

RawFile::RawFile(std::string const& path)
    : mState{io::namingFile(path, [&] { return std::make_shared<State const>(State{io::InputFile{path}}); })}
{
}

std::size_t RawFile::getSize() const noexcept
{
    return mState->file.getSize();
}

void RawFile::read(
    std::size_t offset, std::size_t bytes, void* destination, StreamRef stream, LoadOptions const& options) const
{
    auto const& file = mState->file;
    if (offset > getSize() || bytes > getSize() - offset)
    {
        fail("{:?}: {} bytes from offset {} pass its end at {}", file.getPath(), bytes, offset, getSize());
    }
    Shape const shape{1, {static_cast<std::int64_t>(bytes)}};
    TensorRef const source{io::fileOrigin() + offset, DataType::kUINT8, MemoryType::kCPU, -1, shape, {1, {1}}};
    io::Read const read{&file, source, TensorRef::of(destination, DataType::kUINT8, shape), 0, &file.getPath()};
    io::runReads({&read, 1}, stream, options);
}

} // namespace tensorhold
