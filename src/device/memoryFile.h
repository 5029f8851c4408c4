#pragma once

#include <cstddef>

namespace tensorhold
{

//! Throws the error in `errno` unless `succeeded`: OutOfMemory if memory ran out, else Error.
void checkSystem(bool succeeded, char const* name, std::size_t size);

//! Grows a `memfd`. Past the process's limit on file sizes it throws Error, where `ftruncate` raises a signal.
void growMemoryFile(int file, std::size_t size);

} // namespace tensorhold
