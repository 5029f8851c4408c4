#pragma once

#include "memory/pool/poolParts.h"

namespace tensorhold::detail::pool
{

//! Throws Error, naming the cause, if the tag has memory in the pool that cannot sleep. The caller has the pool's lock.
void requireSleepable(PoolParts& parts, TagId tag);

} // namespace tensorhold::detail::pool
