#pragma once

#include "tensorhold/io/trace.h"

#include <unordered_map>

namespace tensorhold
{

//! Pairs a log's frees with its allocations, and numbers its blocks and streams.
//! Errors give the values and the cause: the caller adds the file and the line.
class TraceBuilder
{
public:
    struct Row
    {
        std::size_t line;
        std::uint64_t pointer;
        std::size_t bytes;
        std::uint64_t stream;
    };

    void allocate(Row const& row);
    //! A size of 0 stands for that of the block.
    void free(Row const& row);

    void failToAllocate() noexcept
    {
        ++mTrace.failedAllocations;
    }

    [[nodiscard]] Trace const& soFar() const noexcept
    {
        return mTrace;
    }

    [[nodiscard]] Trace finish() &&;

private:
    void add(Row const& row, std::size_t bytes, std::uint32_t slot, bool isFree);

    Trace mTrace;
    std::unordered_map<std::uint64_t, std::size_t> mLive; //!< From a pointer to the index of its allocation.
    std::unordered_map<std::uint64_t, std::uint16_t> mStreams;
    std::vector<std::uint32_t> mFreeSlots;
    std::size_t mLiveBytes{};
};

} // namespace tensorhold
