#pragma once

#include "tensorhold/device/cudaStream.h"
#include "tensorhold/io/trace.h"
#include "tensorhold/memory/devicePool.h"

#include <chrono>
#include <cstddef>
#include <vector>

namespace tensorhold::cli
{

//! Streams by index. On a GPU each is created and non-blocking, whatever its handle was in a trace.
class StreamSet
{
public:
    StreamSet(std::size_t count, PageKind pages)
        : mOwned(pages == PageKind::kGPU ? count : 0)
        , mRefs(mOwned.begin(), mOwned.end())
    {
        mRefs.resize(count);
    }

    [[nodiscard]] std::vector<StreamRef> const& refs() const noexcept
    {
        return mRefs;
    }

    void synchronize() const
    {
        for (auto const& stream : mOwned)
        {
            stream.synchronize();
        }
    }

private:
    std::vector<CudaStream> mOwned;
    std::vector<StreamRef> mRefs;
};

//! The loop that `tensorhold replay` and the benchmark both time. It allocates nothing and looks nothing up.
class Replayer
{
public:
    //! `trace` must outlive this object.
    explicit Replayer(Trace const& trace)
        : mTrace{trace}
        , mBlocks(trace.slotCount)
    {
    }

    //! Makes the trace's calls through `allocate(call)`, which returns the block, and `free(block, call)`. Then frees
    //! what is left. Returns the mean time of the trace's own calls in nanoseconds.
    template <typename Allocate, typename Free>
    double runPass(Allocate const& allocate, Free const& free)
    {
        auto* const blocks = mBlocks.data();
        auto const* call = mTrace.calls.data();
        auto const* const end = call + mTrace.calls.size();
        auto const start = std::chrono::steady_clock::now();
        try
        {
            for (; call != end; ++call)
            {
                if (call->isFree)
                {
                    free(blocks[call->slot], *call);
                }
                else
                {
                    blocks[call->slot] = allocate(*call);
                }
            }
        }
        catch (...)
        {
            mFailedLine = mTrace.lines[call - mTrace.calls.data()];
            throw;
        }
        std::chrono::duration<double, std::nano> const elapsed = std::chrono::steady_clock::now() - start;
        for (auto const& closing : mTrace.closingFrees)
        {
            free(blocks[closing.slot], closing);
        }
        return elapsed.count() / static_cast<double>(mTrace.calls.size());
    }

    //! The line of the call that threw, or 0.
    [[nodiscard]] std::size_t failedLine() const noexcept
    {
        return mFailedLine;
    }

private:
    Trace const& mTrace;
    std::vector<void*> mBlocks;
    std::size_t mFailedLine{};
};

} // namespace tensorhold::cli
