#pragma once

#include "contenders.h"

#include <cstddef>
#include <string>

// Each workload reports its figures in the column of the subject's contender.

namespace tensorhold::bench
{

inline constexpr std::size_t kThreadCount = 8;

//! One first pass, then five later ones. A contender that `runsManyPasses` goes on to thirty.
void replayTrace(Subject const& subject, Trace const& trace, std::string const& name);

//! Six passes, with a kernel writing each block on its stream.
void replayWithKernels(Subject const& subject, Trace const& trace, std::string const& name);

//! Frees a block and allocates its size again, on one stream, with few and with 100,000 blocks live.
void measureHits(Subject const& subject);

//! Allocates blocks that fit none of the holes on any of the subject's streams.
void measureMisses(Subject const& subject);

//! kThreadCount threads, each replacing its blocks with others of mixed sizes on its own stream.
void measureThreads(Subject const& subject, PageKind pages);

} // namespace tensorhold::bench
