#pragma once

#include "contenders.h"

#include <array>
#include <cstddef>

namespace tensorhold::bench
{

//! Each workload fills in some of these.
enum Figure : std::size_t
{
    kFIRST_FOOTPRINT, //!< Peak reserved over peak live bytes, after the first pass.
    kFINAL_FOOTPRINT, //!< After all passes.
    kNS_PER_CALL,     //!< The median of the later passes.
    kFIRST_MS,        //!< The first pass, up to the final synchronisation.
    kLATER_MS,
    kFIRST_MISSES,
    kLATER_MISSES, //!< The mean of the later passes.
    kFIRST_CREATED,
    kLATER_CREATED,
    kFIRST_MOVED,
    kLATER_MOVED,
    kHIT_NS,       //!< Over 16 small blocks, with no other live.
    kLARGE_HIT_NS, //!< Over 16 large blocks.
    kCROWDED_HIT_NS,
    kSCATTERED_HIT_NS, //!< Over 100,000 live blocks, in random order.
    //! With changing sizes, among 100,000 more blocks that each lie beside a hole too small to serve them.
    kHOLED_HIT_NS,
    kMILLION_CALLS_PER_SECOND,
    kFIGURE_COUNT
};

using Figures = std::array<double, kFIGURE_COUNT>;

inline constexpr std::size_t kThreadCount = 8;

//! One first pass, then five later ones.
[[nodiscard]] Figures replayTrace(Subject const& subject, Trace const& trace);

//! The same, with a kernel writing each block on its stream.
[[nodiscard]] Figures replayWithKernels(Subject const& subject, Trace const& trace);

//! Frees a block and allocates its size again, on one stream, with few and with 100,000 blocks live.
[[nodiscard]] Figures measureHits(Subject const& subject);

//! kThreadCount threads, each replacing its blocks with others of mixed sizes on its own stream.
[[nodiscard]] Figures measureThreads(Subject const& subject, PageKind pages);

} // namespace tensorhold::bench
