#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/detail/interop/framework/types.h"

#include <chrono>

namespace tensorhold::detail::framework
{

struct HostStats
{
    struct Calls
    {
        std::int64_t count{};
        std::chrono::microseconds total{};
        std::chrono::microseconds least{};
        std::chrono::microseconds most{};
    };

    Gauge blocks;
    Gauge blockBytes;
    Gauge chunks;
    Gauge chunkBytes;
    Calls pinning;
    Calls unpinning;
};

//! A framework's pinned memory: small blocks share chunks, and a larger one that finds no room gets an exact chunk.
//! Thread-safe.
class TENSORHOLD_API PinnedCache
{
public:
    //! Makes no driver call.
    PinnedCache();
    PinnedCache(PinnedCache const&) = delete;
    PinnedCache& operator=(PinnedCache const&) = delete;
    ~PinnedCache();

    //! `bytes` is not 0.
    [[nodiscard]] void* allocate(std::size_t bytes);
    //! Throws Error unless `block` is live. Does nothing in a forked child.
    void free(void* block);

    //! Keeps the block that contains `address` from reuse until the stream's work is done: that queued at the free on
    //! a lasting stream, or by now on another. If the stream is capturing, until its graph is gone. False if there is
    //! no such block.
    bool recordStream(void const* address, Stream stream);
    //! As recordStream, but does nothing unless the stream is capturing.
    void keepForCapture(void const* block, Stream stream);

    //! Unpins the idle chunks, as trimPinned does too.
    void trim();

    [[nodiscard]] HostStats getStats() const;
    void resetPeaks();
    void resetTotals();

private:
    struct State;

    std::shared_ptr<State> mState;
};

} // namespace tensorhold::detail::framework
