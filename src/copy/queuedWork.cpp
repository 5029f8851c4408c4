#include "copy/queuedWork.h"

#include "memory/uses.h"
#include "tensorhold/memory/devicePool.h"

#include <optional>

namespace tensorhold
{
namespace
{

Use latestWorkOf(CudaStream const& stream)
{
    auto fence = Fence::afterStream(stream.get(), stream.getDevice());
    return fence ? Use{std::move(fence), nullptr} : Use{nullptr, GraphLifetime::of(stream.get())};
}

} // namespace

void announceUse(std::initializer_list<void const*> addresses, CudaStream const& stream)
{
    std::optional<Use> use;
    for (auto const* const address : addresses)
    {
        auto* const pool = DevicePool::owning(address);
        if (pool != nullptr)
        {
            pool->recordUse(address, stream);
        }
        if (pool == nullptr || GpuUseInterest::exists())
        {
            if (!use)
            {
                use = latestWorkOf(stream);
            }
            logUse(address, *use);
        }
    }
}

void waitFor(CudaStream const& stream)
{
    RelaxedCapture const relaxed;
    stream.synchronize();
}

} // namespace tensorhold
