#pragma once

#include "device/capture.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/interop/framework/types.h"

#include <map>

namespace tensorhold::detail::framework
{

//! Vouches for a framework's lasting streams, so that no free on one costs an event. Not thread-safe.
class Streams
{
public:
    //! Valid as long as this object, and for a stream that is not lasting, during the call that named it.
    [[nodiscard]] StreamRef of(Stream stream);

    //! For a result of `of`.
    [[nodiscard]] static bool isLasting(StreamRef stream) noexcept
    {
        return detail::stateOf(stream) != nullptr || isLegacyStream(stream.get());
    }

    //! For a lasting stream.
    [[nodiscard]] static StreamState& stateOf(StreamRef stream);

private:
    std::map<std::pair<int, cudaStream_t>, CudaStream> mLasting;
};

//! From now on a forked child counts as having inherited the framework's memory, and perhaps a held lock.
void watchForks();

[[nodiscard]] bool isInherited() noexcept;

//! Throws Error, naming `operation`, if isInherited.
void refuseIfInherited(char const* operation);

} // namespace tensorhold::detail::framework
