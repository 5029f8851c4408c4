#pragma once

#include "copy/place.h"
#include "copy/streamScope.h"

namespace tensorhold
{

//! From pageable to GPU memory, outside a capture. The source has been read on return.
void upload(CopyPlan const& plan, Place from, Place to, StreamScope const& scope);

//! From GPU to pageable memory, outside a capture. Complete on return.
void download(CopyPlan const& plan, Place from, Place to, StreamScope const& scope);

} // namespace tensorhold
