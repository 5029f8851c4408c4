#pragma once

#include "group/channel.h"
#include "group/sharedRange.h"
#include "tensorhold/group/group.h"

namespace tensorhold::detail::sharing
{

//! What each rank tells all others through the engine's all-gather.
struct Hello
{
    //! The same in every version, so that ranks of different versions can tell that they differ.
    static constexpr std::size_t kWireBytes = 1024;

    std::uint32_t version;
    std::int32_t rank;
    std::int32_t size;
    MemoryType memory;
    MulticastPolicy multicast;
    bool canMulticast;
    std::size_t arenaBytes;
    Uuid gpu;
    Endpoint endpoint;
    Text<192> host;
    Text<512> error; //!< Why this rank cannot take part.
};

struct Meeting
{
    int device = -1;
    std::unique_ptr<Listener> listener;
    std::vector<Hello> hellos; //!< By rank.
};

//! Collective over all ranks, which all throw Error if one has failed or their options differ.
[[nodiscard]] Meeting meet(int rank, int size, Group::AllGather const& allGather, GroupOptions const& options);

} // namespace tensorhold::detail::sharing
