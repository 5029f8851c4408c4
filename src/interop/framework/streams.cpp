#include "interop/framework/streams.h"

#include "core/fail.h"
#include "core/forkWatch.h"
#include "lifetime/timeline.h"

#include <atomic>

namespace tensorhold::detail::framework
{
namespace
{

std::atomic<ForkWatch const*> gForkWatch{nullptr};

} // namespace

StreamRef Streams::of(Stream stream)
{
    auto const known = mLasting.find({stream.device, stream.handle});
    if (known != mLasting.end())
    {
        return known->second;
    }
    if (!stream.isLasting && stream.handle != nullptr)
    {
        // A borrowing CudaStream has no state for the reference to outlive.
        return CudaStream{stream.handle, stream.device, false};
    }
    return mLasting.emplace(std::pair{stream.device, stream.handle}, CudaStream::vouchFor(stream.handle, stream.device))
        .first->second;
}

StreamState& Streams::stateOf(StreamRef stream)
{
    return detail::stateOf(stream) != nullptr ? *detail::stateOf(stream) : legacyStreamState(stream.getDevice());
}

void watchForks()
{
    static ForkWatch const watch;
    gForkWatch.store(&watch, std::memory_order_release);
}

bool isInherited() noexcept
{
    auto const* const watch = gForkWatch.load(std::memory_order_acquire);
    return watch != nullptr && watch->isInherited();
}

void refuseIfInherited(char const* operation)
{
    if (isInherited())
    {
        failForked(operation);
    }
}

} // namespace tensorhold::detail::framework
