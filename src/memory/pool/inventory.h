#pragma once

#include "memory/pool/access.h"
#include "memory/pool/poolParts.h"

// Questions about what a pool holds. The caller has its lock.

namespace tensorhold::detail::pool
{

//! The live block that contains `address`, or one of no bytes.
[[nodiscard]] Block findBlock(PoolParts& parts, Address address);

//! The Reservation whose addresses include `address`, unless it is abandoned.
[[nodiscard]] ArenaTenant const* findTenant(PoolParts& parts, Address address);

//! The live memory of a zone, in address order.
[[nodiscard]] std::vector<LiveRange> listLive(PoolParts& parts, Zone const& zone);

//! That of the whole pool, zone by zone.
[[nodiscard]] std::vector<LiveRange> listLive(PoolParts& parts);

//! The same, without what sleeps.
[[nodiscard]] std::vector<LiveRange> listAwake(PoolParts& parts);

// As their namesakes in access.h.
[[nodiscard]] Census takeCensus(PoolParts& parts);
[[nodiscard]] std::vector<Extent> listExtents(PoolParts& parts);
[[nodiscard]] std::vector<MappedPage> listPages(PoolParts& parts, Range range);

//! Adds to `all`, which has the tags from 1 on.
void addTagUsage(PoolParts& parts, std::span<TagStats> all);

//! Checks each part's invariant and the one that they share, and throws Error naming the first that is broken.
void validateParts(PoolParts& parts);

} // namespace tensorhold::detail::pool
