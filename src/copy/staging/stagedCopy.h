#pragma once

#include "copy/place.h"
#include "copy/streamScope.h"

namespace tensorhold
{

//! From pageable to GPU memory, outside a capture. The source has been read on return.
void upload(CopyPlan const& plan, Place from, Place to, StreamScope const& scope);

//! From GPU to pageable memory, outside a capture. Complete on return.
void download(CopyPlan const& plan, Place from, StreamScope const& scope);

//! The same for at most one staging slot of the stream's own device. Quicker than the driver's own way, which does not
//! even promise to be complete on return.
void downloadAtOnce(void const* source, void* destination, std::size_t bytes, StreamScope const& scope);

} // namespace tensorhold
