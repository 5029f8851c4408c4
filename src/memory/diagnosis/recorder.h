#pragma once

#include "memory/pool/pool.h"

// The process's allocation log. Thread-safe.

namespace tensorhold::recording
{

//! Starts the log that `TENSORHOLD_TRACE` names, unless that was done before.
void startFromEnvironment();

//! For a new pool that is listed already: records it if a log is being written.
void follow(detail::pool::Pool& pool);

} // namespace tensorhold::recording
