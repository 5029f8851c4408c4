#pragma once

#include "tensorhold/runtime/bufferManager.h"

#include <string>

namespace tensorhold
{

//! Versions 1 to 3, of either byte order and in C or Fortran order. A scalar gets the shape (1). Complete on return.
[[nodiscard]] TENSORHOLD_API ITensor::UniquePtr loadNpy(
    BufferManager const& manager, std::string const& path, MemoryType memory);

//! As the saveNpy of save.h, after the work on the manager's stream.
TENSORHOLD_API void saveNpy(BufferManager const& manager, ITensor const& tensor, std::string const& path);

} // namespace tensorhold
