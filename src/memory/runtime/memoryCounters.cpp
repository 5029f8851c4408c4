#include "tensorhold/memory/memoryCounters.h"

#include "core/fail.h"

#include <cmath>
#include <limits>

namespace tensorhold
{
namespace
{

constexpr std::size_t kMostBytes = std::numeric_limits<std::ptrdiff_t>::max();

template <typename Counters>
auto& counterOf(Counters& counters, MemoryType memoryType)
{
    auto const index = static_cast<std::size_t>(memoryType);
    if (index >= counters.size())
    {
        fail("MemoryCounters: {} is not a memory type; they are 0 to {}", static_cast<int>(memoryType),
            counters.size() - 1);
    }
    return counters[index];
}

std::string scaled(double bytes, int precision)
{
    constexpr std::array kUnits{"B", "KB", "MB", "GB", "TB", "PB", "EB"};
    constexpr double kStep = 1024;
    if (precision < 0)
    {
        fail("MemoryCounters::bytesToString: the precision is {}, and must be at least 0", precision);
    }
    std::size_t unit = 0;
    for (; std::abs(bytes) >= kStep; ++unit)
    {
        bytes /= kStep;
    }
    return formatText("{:.{}f} {}", bytes, precision, kUnits[unit]);
}

} // namespace

MemoryCounters& MemoryCounters::getInstance()
{
    static MemoryCounters instance;
    return instance;
}

MemoryCounters::SizeType32 MemoryCounters::getGpu() const
{
    return counterOf(mCounters, MemoryType::kGPU).bytes;
}

MemoryCounters::DiffType MemoryCounters::getGpuDiff() const
{
    return counterOf(mCounters, MemoryType::kGPU).diff;
}

MemoryCounters::SizeType32 MemoryCounters::getCpu() const
{
    return counterOf(mCounters, MemoryType::kCPU).bytes;
}

MemoryCounters::DiffType MemoryCounters::getCpuDiff() const
{
    return counterOf(mCounters, MemoryType::kCPU).diff;
}

MemoryCounters::SizeType32 MemoryCounters::getPinned() const
{
    return counterOf(mCounters, MemoryType::kPINNED).bytes;
}

MemoryCounters::DiffType MemoryCounters::getPinnedDiff() const
{
    return counterOf(mCounters, MemoryType::kPINNED).diff;
}

MemoryCounters::SizeType32 MemoryCounters::getUVM() const
{
    return counterOf(mCounters, MemoryType::kUVM).bytes;
}

MemoryCounters::DiffType MemoryCounters::getUVMDiff() const
{
    return counterOf(mCounters, MemoryType::kUVM).diff;
}

MemoryCounters::SizeType32 MemoryCounters::getPinnedPool() const
{
    return counterOf(mCounters, MemoryType::kPINNEDPOOL).bytes;
}

MemoryCounters::DiffType MemoryCounters::getPinnedPoolDiff() const
{
    return counterOf(mCounters, MemoryType::kPINNEDPOOL).diff;
}

void MemoryCounters::allocate(MemoryType memoryType, SizeType32 bytes)
{
    auto& counter = counterOf(mCounters, memoryType);
    auto live = counter.bytes.load(std::memory_order_relaxed);
    do
    {
        if (bytes > kMostBytes - live)
        {
            fail("MemoryCounters::allocate: {} bytes on top of {} pass the largest count, {}", bytes, live, kMostBytes);
        }
    } while (!counter.bytes.compare_exchange_weak(live, live + bytes, std::memory_order_relaxed));
    counter.diff.store(static_cast<DiffType>(bytes), std::memory_order_relaxed);
}

void MemoryCounters::deallocate(MemoryType memoryType, SizeType32 bytes)
{
    auto& counter = counterOf(mCounters, memoryType);
    auto live = counter.bytes.load(std::memory_order_relaxed);
    do
    {
        if (bytes > live)
        {
            fail("MemoryCounters::deallocate: {} bytes are more than the {} that are counted", bytes, live);
        }
    } while (!counter.bytes.compare_exchange_weak(live, live - bytes, std::memory_order_relaxed));
    counter.diff.store(-static_cast<DiffType>(bytes), std::memory_order_relaxed);
}

std::string MemoryCounters::bytesToString(SizeType32 bytes, int precision)
{
    return scaled(static_cast<double>(bytes), precision);
}

std::string MemoryCounters::bytesToString(DiffType bytes, int precision)
{
    return scaled(static_cast<double>(bytes), precision);
}

std::string MemoryCounters::toString() const
{
    return formatText("[MemUsage] GPU {}, CPU {}, Pinned {}", bytesToString(getGpu()), bytesToString(getCpu()),
        bytesToString(getPinned()));
}

} // namespace tensorhold
