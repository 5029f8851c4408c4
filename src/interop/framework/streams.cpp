#include "interop/framework/streams.h"

#include "core/fail.h"
#include "memory/pool/timeline.h"

#include <pthread.h>

namespace tensorhold::detail::framework
{
namespace
{

//! Changes only in a child that has one thread yet.
bool gIsInherited = false;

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
    return stream.getState() != nullptr ? *stream.getState() : pool::legacyStreamState(stream.getDevice());
}

void watchForks()
{
    [[maybe_unused]] static auto const registered = pthread_atfork(nullptr, nullptr, [] { gIsInherited = true; });
}

bool isInherited() noexcept
{
    return gIsInherited;
}

void refuseIfInherited(char const* operation)
{
    if (gIsInherited)
    {
        fail("{}: this process was forked after its parent used CUDA; start it with the \"spawn\" method instead",
            operation);
    }
}

} // namespace tensorhold::detail::framework
