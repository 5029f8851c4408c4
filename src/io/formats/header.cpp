#include "io/formats/header.h"

#include "core/fail.h"
#include "core/shapeText.h"

#include <algorithm>
#include <limits>

namespace tensorhold::io
{

using namespace std::string_view_literals;

Header readHeader(InputFile const& file)
{
    return file.readText(0, 6) == "\x93NUMPY"sv ? readNpyHeader(file) : readSafetensorsHeader(file);
}

void refuseLookalike(std::string_view start)
{
    if (start.empty())
    {
        fail("it is empty, as a download that never began leaves one");
    }
    if (start.starts_with("version https://git-lfs"))
    {
        fail("it is a Git LFS pointer, not the file itself; run `git lfs pull`");
    }
    if (start.starts_with("PK\3\4") || (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5))
    {
        fail("it is a pickle or a zip archive, as torch.save and numpy.savez write. A pickle can run code and is never "
             "read; convert it to safetensors");
    }
    if (start.starts_with("GGUF"))
    {
        fail("it is a GGUF file; get the model in safetensors");
    }
    if (start.starts_with("<!") || start.starts_with("<html"))
    {
        fail("it is a web page, as a failed download leaves; download the file itself");
    }
    if (start.find_first_not_of('\0') == std::string_view::npos)
    {
        fail("it begins with zeros, as a half-finished download does; download it again");
    }
}

void appendExtent(Shape& shape, std::uint64_t extent)
{
    if (shape.nbDims == Shape::MAX_DIMS)
    {
        fail("its shape has more than {} axes", Shape::MAX_DIMS);
    }
    if (extent > std::numeric_limits<std::int64_t>::max())
    {
        fail("its extent {} overflows", extent);
    }
    shape.d[shape.nbDims++] = static_cast<std::int64_t>(extent);
}

std::size_t countBytes(Shape const& shape, DataType type)
{
    auto const& info = getDataTypeInfo(type);
    std::span const extents{shape.d, static_cast<std::size_t>(shape.nbDims)};
    auto bits = static_cast<std::int64_t>(info.bits);
    for (auto const extent : extents)
    {
        if (__builtin_mul_overflow(bits, std::max<std::int64_t>(extent, 1), &bits))
        {
            fail("the size of its shape {} of {} overflows", formatShape(shape), info.name);
        }
    }
    if (std::ranges::find(extents, 0) != extents.end())
    {
        return 0;
    }
    if (bits % 8 != 0)
    {
        fail("its shape {} of {} does not fill whole bytes", formatShape(shape), info.name);
    }
    return static_cast<std::size_t>(bits / 8);
}

} // namespace tensorhold::io
