#pragma once

#include "copy/gpu/launch.h"
#include "copy/place.h"

namespace tensorhold
{

//! One transfer by the driver, between ranges that do not overlap.
void queueBytes(void const* source, void* destination, std::size_t bytes, StreamScope const& scope);

//! Queues a plan with no pageable side, on whichever devices it takes. The sides may overlap.
void queueCopy(CopyPlan const& plan, Place from, Place to, StreamScope const& scope);

} // namespace tensorhold
