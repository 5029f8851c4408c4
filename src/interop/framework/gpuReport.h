#pragma once

#include "interop/framework/liveAllocations.h"
#include "interop/framework/notedStreams.h"
#include "interop/framework/privatePools.h"

// The statistics and the snapshot of one device.

namespace tensorhold::detail::framework
{

//! Brings `stats` up to date. `counted` has the pool's counts at the last such call, and gets those of now.
void sampleStats(GpuStats& stats, pool::FrameworkCounts& counted, DevicePool& devicePool, PrivatePools& privatePools);

void forEachGauge(GpuStats& stats, void (Gauge::*action)() noexcept);

//! These append to `segments`.
void listPrivateSegments(LiveAllocations const& table, PrivatePool const& pool, std::vector<Segment>& segments);
void listOrdinarySegments(LiveAllocations const& table, NotedStreams const& notedStreams, DevicePool& devicePool,
    PrivatePools& privatePools, std::vector<Segment>& segments);

} // namespace tensorhold::detail::framework
