#pragma once

#include "core/forkWatch.h"
#include "device/capture.h"
#include "device/driver.h"
#include "lifetime/timeline.h"
#include "tensorhold/detail/interop/framework/types.h"

#include <map>

namespace tensorhold::detail::framework
{

//! Tells the library that a framework's lasting streams are never destroyed, so that it can put off their events until
//! someone has to wait. Not thread-safe.
class Streams
{
public:
    //! Valid as long as this object, and for a stream that is not lasting, during the call that named it.
    [[nodiscard]] StreamRef of(Stream stream)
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
        return mLasting
            .emplace(std::pair{stream.device, stream.handle}, CudaStream::vouchFor(stream.handle, stream.device))
            .first->second;
    }

    //! For a result of `of`.
    [[nodiscard]] static bool isLasting(StreamRef stream) noexcept
    {
        return detail::stateOf(stream) != nullptr || isLegacyStream(stream.get());
    }

    //! For a lasting stream.
    [[nodiscard]] static StreamState& stateOf(StreamRef stream)
    {
        return detail::stateOf(stream) != nullptr ? *detail::stateOf(stream) : legacyStreamState(stream.getDevice());
    }

private:
    std::map<std::pair<int, cudaStream_t>, CudaStream> mLasting;
};

//! Throws Error, naming `operation`, in a child that was forked after its parent used CUDA. Such a child has inherited
//! the framework's memory, and perhaps a lock that nobody will release.
inline void refuseIfInherited(char const* operation)
{
    if (isDriverInherited())
    {
        failForked(operation);
    }
}

} // namespace tensorhold::detail::framework
