#pragma once

#include "tensorhold/detail/core/export.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace tensorhold
{

//! One allocation or free. Blocks and streams are array indices, so a replay looks nothing up.
struct TraceCall
{
    std::size_t bytes{};    //!< Never 0. A free has the size of its allocation.
    std::uint32_t slot{};   //!< Below Trace::slotCount. No two live blocks share one.
    std::uint16_t stream{}; //!< Below Trace::streamCount, in order of first use.
    bool isFree{};

    bool operator==(TraceCall const&) const = default;
};

//! An allocation log, ready to replay.
struct Trace
{
    std::vector<TraceCall> calls;
    std::vector<std::size_t> lines;      //!< The line of each call in the file, from 1.
    std::vector<TraceCall> closingFrees; //!< Frees the blocks that `calls` leaves live, each on its own stream.
    std::size_t slotCount{};
    std::size_t streamCount{};
    std::size_t peakLiveBytes{};

    // Rows that are not in `calls`.
    std::size_t unknownFrees{};      //!< Of blocks that the log never allocated, as when it starts mid-run.
    std::size_t failedAllocations{}; //!< That the recorded program did not get.
    std::size_t emptyCalls{};        //!< For no bytes.
};

//! Reads a log in RMM's format (`Thread,Time,Action,Pointer,Size,Stream`), plain or gzipped. Throws Error with the
//! file, the line, the value and the cause for whatever it cannot read with certainty, and if nothing is allocated.
[[nodiscard]] TENSORHOLD_API Trace readTrace(std::string const& path);

namespace detail
{

//! One row of a log.
struct TraceEvent
{
    enum class Kind : std::uint8_t
    {
        kALLOCATE,
        kFREE,
        kFAILURE,
        kOTHER, //!< Changes no live block: a change of Reserved alone, an unknown free, or a call for no bytes.
    };

    std::size_t line{};
    std::uint64_t microseconds{}; //!< Since the midnight before the first row. Never decreases.
    std::size_t reservedBytes{};  //!< After the call.
    std::size_t bytes{};          //!< 0 for kOTHER, and for a failure whose size cannot be read.
    std::uint32_t tag{};          //!< In TraceHistory::tags. A free has that of its allocation.
    std::uint16_t stream{};       //!< In TraceHistory::streams, for a block only. A free has that of its allocation.
    Kind kind{};
};

//! A log with what a replay leaves out.
struct TraceHistory
{
    Trace trace;
    std::vector<TraceEvent> events;     //!< Those of kALLOCATE and kFREE match `trace.calls`, one for one.
    std::vector<std::string> tags;      //!< Any bytes. The first is empty, for untagged memory.
    std::vector<std::uint64_t> streams; //!< The recorded handles.

    // Unless empty, why that field of the events means nothing. Safe to print.
    std::string timeProblem;
    std::string reservedProblem;
};

//! As readTrace, with the columns `Time`, `Tag` and `Reserved` too. It accepts the same files.
[[nodiscard]] TENSORHOLD_API TraceHistory readTraceHistory(std::string const& path);

} // namespace detail

} // namespace tensorhold
