#include "copy/place.h"

#include "core/fail.h"
#include "device/driver.h"
#include "memory/runtime/pinnedRange.h"
#include "tensorhold/memory/pointerInfo.h"
#include "tensorhold/memory/sparseMemory.h"

#include <algorithm>

namespace tensorhold
{
namespace
{

bool hasHoles(ByteSpan span)
{
    auto const memory = SparseMemory::containing(span.begin);
    return memory
        && memory->findUncommitted(std::array{ByteRange{
            toDevicePointer(span.begin) - toDevicePointer(memory->data()), static_cast<std::size_t>(span.size)}});
}

} // namespace

bool isPlainHostMemory(MemoryType memory) noexcept
{
    bool const isPinned = memory == MemoryType::kPINNED || memory == MemoryType::kPINNEDPOOL;
    return memory == MemoryType::kCPU || (isPinned && isDriverInherited());
}

Place findPlace(ByteSpan span, MemoryType stated, char const* operation)
{
    auto const info = getPointerInfo(span.begin);
    if (stated == MemoryType::kGPU && info.type == MemoryType::kCPU)
    {
        fail("{}: {} is said to be GPU memory, but the driver does not know it", operation,
            static_cast<void const*>(span.begin));
    }
    if (info.type == MemoryType::kPINNED && !isPinnedAsOne(span.begin, static_cast<std::size_t>(span.size)))
    {
        return {MemoryType::kCPU, -1, true};
    }
    return {info.type, info.type == MemoryType::kGPU ? info.device : -1};
}

std::vector<CopyPlan> halveIfHoles(CopyPlan const& plan)
{
    if (plan.rank == 0 || !detail::hasSparseMemory())
    {
        return {};
    }
    bool const areInSource = hasHoles(plan.getSourceSpan());
    if (!areInSource && !hasHoles(plan.getDestinationSpan()))
    {
        return {};
    }
    auto const axes = plan.getAxes();
    auto const widest = std::ranges::max_element(
        axes, {}, [&](CopyPlan::Axis axis) { return std::abs(areInSource ? axis.source : axis.destination); });
    auto const lower = widest->extent / 2;
    std::vector halves{plan, plan};
    halves[0].axes[widest - axes.begin()].extent = lower;
    halves[1].axes[widest - axes.begin()].extent -= lower;
    halves[1].source += lower * widest->source;
    halves[1].destination += lower * widest->destination;
    std::ranges::for_each(halves, &CopyPlan::simplify);
    return halves;
}

} // namespace tensorhold
