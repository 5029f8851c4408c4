#pragma once

#include "copy/streamScope.h"
#include "memory/runtime/tagTable.h"
#include "tensorhold/memory/devicePool.h"

namespace tensorhold
{

//! Memory of the stream's device for the work queued during a scope. Holds nothing for 0 bytes.
class Scratch
{
public:
    Scratch(std::size_t bytes, StreamScope const& scope)
        : mPool{DevicePool::forDevice(scope.getDevice())}
        , mStream{scope.getRef()}
    {
        PurposeScope const untagged{Purpose::kINTERNAL};
        mBlock = mPool.allocate(bytes, mStream);
    }

    Scratch(Scratch const&) = delete;
    Scratch& operator=(Scratch const&) = delete;

    ~Scratch()
    {
        detail::logFailure([this] { mPool.free(mBlock, mStream); });
    }

    [[nodiscard]] void* get() const noexcept
    {
        return mBlock;
    }

private:
    DevicePool& mPool;
    StreamRef mStream;
    void* mBlock{};
};

} // namespace tensorhold
