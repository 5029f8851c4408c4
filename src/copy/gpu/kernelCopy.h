#pragma once

#include "copy/gpu/launch.h"
#include "copy/plan.h"

namespace tensorhold
{

//! Queues kernels for a simplified plan whose sides do not overlap, and which the stream's device can reach.
void launchCopy(CopyPlan const& plan, Reach reach, StreamScope const& scope);

//! Ignores the plan's source.
void launchFill(CopyPlan const& plan, FillPattern const& pattern, Reach reach, StreamScope const& scope);

} // namespace tensorhold
