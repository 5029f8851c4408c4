#include "standin/fatbin.h"

#include "standin/device.h"

#include <array>
#include <cstring>

namespace tensorhold::standin
{
namespace
{

constexpr std::uint32_t kFatbinMagic = 0xBA55ED50;

struct FatbinHeader
{
    std::uint32_t magic;
    std::uint16_t version;
    std::uint16_t headerBytes;
    std::uint64_t bodyBytes;
};

//! The start of each entry of the body, as nvcc 13 writes it.
struct FatbinEntry
{
    static constexpr std::uint16_t kPtx = 1;
    static constexpr std::uint16_t kMachineCode = 2;

    std::uint16_t kind;
    std::uint16_t version;
    std::uint32_t headerBytes;
    std::uint64_t bodyBytes;
    std::array<std::uint32_t, 3> unused;
    std::uint32_t capability; //!< 90 for 9.0.
};

template <typename T>
T readAt(void const* image, std::size_t offset)
{
    T value;
    std::memcpy(&value, static_cast<char const*>(image) + offset, sizeof(T));
    return value;
}

} // namespace

void needUsableCode(void const* image)
{
    need(image != nullptr && readAt<std::uint32_t>(image, 0) == kFatbinMagic, CUDA_ERROR_INVALID_IMAGE);
    auto const header = readAt<FatbinHeader>(image, 0);
    auto const capability = settings().capability;
    bool hasPtx = false;
    for (std::size_t offset = 0; offset < header.bodyBytes;)
    {
        // No code runs on an older GPU than it was made for, and machine code only within its major version.
        auto const entry = readAt<FatbinEntry>(image, header.headerBytes + offset);
        if (entry.capability <= capability)
        {
            if (entry.kind == FatbinEntry::kMachineCode && entry.capability / 10 == capability / 10)
            {
                return;
            }
            hasPtx = hasPtx || entry.kind == FatbinEntry::kPtx;
        }
        offset += entry.headerBytes + entry.bodyBytes;
    }
    need(hasPtx, CUDA_ERROR_NO_BINARY_FOR_GPU);
    need(settings().loadsPtx, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
}

} // namespace tensorhold::standin
