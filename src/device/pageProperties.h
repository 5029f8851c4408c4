#pragma once

#include "device/driver.h"

#include <cstddef>

namespace tensorhold
{

//! What every page of a device with virtual memory is created with: exportable as a descriptor, where it allows that.
[[nodiscard]] CUmemAllocationProp basicPageProperties(int device);

//! The basic properties, plus the fabric handles and RDMA that NCCL wants, as far as they really work. A device can
//! advertise either and then refuse it, so the first call for a device tries them on one page of `granularity` bytes.
//! Throws OutOfMemory if there is no room for that page, and the next call then tries again.
[[nodiscard]] CUmemAllocationProp bestPageProperties(int device, std::size_t granularity);

} // namespace tensorhold
