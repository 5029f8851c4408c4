#pragma once

#include "interop/framework/allocationTable.h"
#include "interop/framework/privatePools.h"

// The statistics and the snapshot of one device.

namespace tensorhold::detail::framework
{

//! Brings up to date the gauges that AllocationTable does not keep.
void sampleStats(GpuStats& stats, DevicePool& devicePool, PrivatePools& privatePools);

void forEachGauge(GpuStats& stats, void (Gauge::*action)() noexcept);

//! These append to `segments`.
void listPrivateSegments(AllocationTable const& table, PrivatePool const& pool, std::vector<Segment>& segments);
void listOrdinarySegments(
    AllocationTable const& table, DevicePool& devicePool, PrivatePools& privatePools, std::vector<Segment>& segments);

} // namespace tensorhold::detail::framework
