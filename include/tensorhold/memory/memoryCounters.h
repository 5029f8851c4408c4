#pragma once

#include "tensorhold/core/memoryType.h"
#include "tensorhold/detail/core/export.h"

#include <array>
#include <atomic>
#include <cstddef>
#include <string>

namespace tensorhold
{

//! The bytes that callers have asked for and not yet freed, by memory type. Thread-safe. Each `Diff` is the signed
//! size of that counter's latest change.
class TENSORHOLD_API MemoryCounters
{
public:
    using SizeType32 = std::size_t;
    using DiffType = std::ptrdiff_t;

    //! The process's one instance, which is never destroyed.
    [[nodiscard]] static MemoryCounters& getInstance();

    MemoryCounters(MemoryCounters const&) = delete;
    MemoryCounters& operator=(MemoryCounters const&) = delete;

    [[nodiscard]] SizeType32 getGpu() const;
    [[nodiscard]] SizeType32 getCpu() const;
    [[nodiscard]] SizeType32 getPinned() const;
    [[nodiscard]] SizeType32 getUVM() const;
    [[nodiscard]] SizeType32 getPinnedPool() const;

    [[nodiscard]] DiffType getGpuDiff() const;
    [[nodiscard]] DiffType getCpuDiff() const;
    [[nodiscard]] DiffType getPinnedDiff() const;
    [[nodiscard]] DiffType getUVMDiff() const;
    [[nodiscard]] DiffType getPinnedPoolDiff() const;

    //! Throws Error, and changes nothing, if the counter would pass the largest DiffType.
    void allocate(MemoryType memoryType, SizeType32 bytes);
    //! Throws Error, and changes nothing, if the counter would fall below 0.
    void deallocate(MemoryType memoryType, SizeType32 bytes);

    template <MemoryType kMemoryType>
    void allocate(SizeType32 bytes)
    {
        allocate(kMemoryType, bytes);
    }

    template <MemoryType kMemoryType>
    void deallocate(SizeType32 bytes)
    {
        deallocate(kMemoryType, bytes);
    }

    //! "1023.00 B", "1.50 KB", "-1.00 MB", in steps of 1024.
    [[nodiscard]] static std::string bytesToString(SizeType32 bytes, int precision = 2);
    [[nodiscard]] static std::string bytesToString(DiffType bytes, int precision = 2);

    //! "[MemUsage] GPU 1.50 KB, CPU 0.00 B, Pinned 0.00 B".
    [[nodiscard]] std::string toString() const;

private:
    static constexpr std::size_t kCacheLine = 64;

    struct alignas(kCacheLine) Counter
    {
        std::atomic<SizeType32> bytes;
        std::atomic<DiffType> diff;
    };

    MemoryCounters() = default;

    std::array<Counter, static_cast<std::size_t>(MemoryType::kPINNEDPOOL) + 1> mCounters{};
};

} // namespace tensorhold
