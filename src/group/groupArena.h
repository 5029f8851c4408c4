#pragma once

#include "group/multicastObject.h"
#include "tensorhold/group/group.h"

namespace tensorhold::detail::sharing
{

//! The memory in which a team places its tensors: one page on each rank, all mapped in this process.
struct GroupArena
{
    std::vector<std::unique_ptr<SharedRange>> pages; //!< In the order of the ranks.
    std::unique_ptr<MulticastObject> multicast;      //!< Declared after the pages, so that it is unbound first.
    std::string multicastProblem;

    [[nodiscard]] std::size_t getBytes() const noexcept
    {
        return pages.front()->get().size();
    }
};

struct ArenaRequest
{
    int device{};
    std::size_t bytes{};
    bool requiresMulticast{};
    std::string multicastProblem; //!< Why there can be no multicast, if that is known beforehand.
    bool checksMulticast{};
    std::chrono::milliseconds timeout{}; //!< For the wait for this rank's work, when the arena is dropped.
};

//! Collective. All ranks get an arena of one size, with or without multicast, or all throw and keep nothing.
[[nodiscard]] std::shared_ptr<GroupArena const> createArena(Collective& call, ArenaRequest const& request);

} // namespace tensorhold::detail::sharing
