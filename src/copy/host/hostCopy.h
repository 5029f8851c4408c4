#pragma once

#include "copy/host/longRun.h"
#include "copy/pattern.h"
#include "copy/plan.h"

namespace tensorhold
{

[[nodiscard]] Cache cacheFor(CopyPlan const& whole) noexcept;

//! Runs on the calling thread. The two sides do not overlap.
void copyPieceOnHost(CopyPlan const& plan, Cache cache) noexcept;

//! Runs on as many threads as pay. The two sides may overlap.
void copyOnHost(CopyPlan const& plan);

//! Ignores the plan's source.
void fillOnHost(CopyPlan const& plan, FillPattern const& pattern);

} // namespace tensorhold
