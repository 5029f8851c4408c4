#pragma once

#include "interop/framework/liveAllocations.h"
#include "interop/framework/privatePools.h"

// The statistics and the snapshot of one device.

namespace tensorhold::detail::framework
{

//! Brings up to date the gauges that LiveAllocations does not keep.
void sampleStats(GpuStats& stats, DevicePool& devicePool, PrivatePools& privatePools);

void forEachGauge(GpuStats& stats, void (Gauge::*action)() noexcept);

//! These append to `segments`.
void listPrivateSegments(LiveAllocations const& table, PrivatePool const& pool, std::vector<Segment>& segments);
void listOrdinarySegments(
    LiveAllocations const& table, DevicePool& devicePool, PrivatePools& privatePools, std::vector<Segment>& segments);

} // namespace tensorhold::detail::framework
