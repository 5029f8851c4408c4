#include "copy/place.h"

#include "core/fail.h"
#include "device/driver.h"
#include "memory/runtime/pinnedRange.h"
#include "tensorhold/memory/pointerInfo.h"

namespace tensorhold
{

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

} // namespace tensorhold
