#pragma once

#include "tensorhold/detail/core/export.h"

#include <string>

namespace tensorhold
{

//! Writes every DevicePool's calls to a log in RMM's format, with tags, beginning with the blocks that are live now.
//! `TENSORHOLD_TRACE=path` does so from the start. Replaces the file, unless another process is recording to it: then
//! this one's id is added to the name. Returns the path used. Throws Error if a trace is being written already.
TENSORHOLD_API std::string startTrace(std::string const& path);

//! Completes the log, as the process's exit does. Throws Error if some of it could not be written.
TENSORHOLD_API void stopTrace();

//! Waits for all queued work, and looks at every guard and all poison. Throws Error for the overruns and writes after
//! a free that were found now or since the last call, and unless `TENSORHOLD_DEBUG=1`.
TENSORHOLD_API void checkMemory();

namespace detail
{

//! What the checking mode does at exit, for a runtime that frees its objects before then. Acts only once.
TENSORHOLD_API void reportAtExit() noexcept;

} // namespace detail

} // namespace tensorhold
