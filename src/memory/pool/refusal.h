#pragma once

#include "memory/pool/poolParts.h"

// Refusing a request, with a message that says where the memory is. The caller has the pool's lock.

namespace tensorhold::detail::pool
{

//! What a message is about.
struct Request
{
    char const* operation;
    TagId tag;
    std::size_t bytes;
    Timeline const* timeline{}; //!< That of an allocation.
};

//! Throws Error if the request's tag sleeps, and OutOfMemory if its limit has no room. Opens the tag's account.
//! Keep the result until the memory has been counted.
[[nodiscard]] TagClaim admit(PoolParts& parts, Request const& request);

//! Throws OutOfMemory, for a pool that can reserve no more than `ceiling` bytes.
[[noreturn]] void failAtCeiling(PoolParts& parts, Request const& request, std::size_t ceiling);

} // namespace tensorhold::detail::pool
