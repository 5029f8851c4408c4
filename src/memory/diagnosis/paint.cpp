#include "memory/diagnosis/paint.h"

#include "memory/runtime/ownStream.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace tensorhold::checking
{
namespace
{

std::optional<std::size_t> findOther(std::span<std::byte const> bytes, std::byte value)
{
    // A run that equals itself shifted by one has one value, and memcmp is far quicker than a search.
    if (bytes.front() == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0)
    {
        return std::nullopt;
    }
    return std::ranges::find_if(bytes, [value](std::byte each) { return each != value; }) - bytes.begin();
}

} // namespace

void Paint::queue(CUstream stream) const
{
    if (device < 0)
    {
        std::ranges::fill(bytes, value);
        return;
    }
    DeviceGuard const guard{device};
    check(driver().memsetD8Async(
              toDevicePointer(bytes.data()), std::to_integer<unsigned char>(value), bytes.size(), stream),
        "cuMemsetD8Async");
}

void Paint::apply() const
{
    if (device < 0)
    {
        queue(nullptr);
        return;
    }
    OwnStream stream{device};
    stream.queue([this](CUstream handle) { queue(handle); });
    stream.finish();
}

std::optional<std::size_t> Paint::findChange() const
{
    if (device < 0)
    {
        return findOther(bytes, value);
    }
    std::vector<std::byte> piece(std::min(bytes.size(), 16 * kMiB));
    OwnStream stream{device};
    for (std::size_t done = 0; done < bytes.size(); done += piece.size())
    {
        piece.resize(std::min(piece.size(), bytes.size() - done));
        stream.copy(&bytes[done], piece.data(), piece.size());
        stream.finish();
        if (auto const offset = findOther(piece, value))
        {
            return done + *offset;
        }
    }
    return std::nullopt;
}

} // namespace tensorhold::checking
