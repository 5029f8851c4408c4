#include "data.h"

#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/threads.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <thread>
#include <vector>

namespace tensorhold::bench
{
namespace
{

//! SplitMix64.
std::uint64_t randomAt(std::uint64_t index)
{
    auto bits = (index + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

void inParts(std::size_t count, std::function<void(std::size_t begin, std::size_t end)> const& work)
{
    auto const parts = std::clamp<std::size_t>(count / kMiB, 1, getThreadLimit());
    std::vector<std::jthread> threads;
    for (std::size_t part = 1; part < parts; ++part)
    {
        threads.emplace_back(work, count * part / parts, count * (part + 1) / parts);
    }
    work(0, count / parts);
}

} // namespace

void writeRandom(void* data, std::size_t bytes)
{
    inParts(bytes / sizeof(std::uint32_t),
        [words = static_cast<std::uint32_t*>(data)](std::size_t begin, std::size_t end)
        {
            for (auto index = begin; index < end; ++index)
            {
                // The exponent starts with the bits 01.
                words[index] = (static_cast<std::uint32_t>(randomAt(index)) & 0xbfffffff) | 0x20000000;
            }
        });
}

void writePoison(void* data, std::size_t bytes)
{
    inParts(bytes,
        [=](std::size_t begin, std::size_t end)
        { std::memset(static_cast<std::byte*>(data) + begin, kPoison, end - begin); });
}

std::uint64_t elementAt(void const* data, std::size_t index, std::size_t width)
{
    std::uint64_t bits = 0;
    std::memcpy(&bits, static_cast<std::byte const*>(data) + index * width, width);
    return bits;
}

std::uint64_t roundToBf16(std::uint64_t floatBits)
{
    return (floatBits + 0x7fff + ((floatBits >> 16) & 1)) >> 16;
}

void checkElements(
    void const* data, std::size_t count, std::size_t width, Expected const& expected, std::size_t samples)
{
    auto const check = [&](std::size_t index)
    {
        if (auto const found = elementAt(data, index, width); found != expected(index))
        {
            throw std::runtime_error{fmt::format(
                "wrong result: element {} of {} is {:#x}, not {:#x}", index, count, found, expected(index))};
        }
    };
    check(0);
    check(count - 1);
    for (std::size_t sample = 0; sample < std::min(samples, count); ++sample)
    {
        check(count <= samples ? sample : randomAt(sample) % count);
    }
}

} // namespace tensorhold::bench
