#include "group/groupArena.h"

#include "core/sizeMath.h"
#include "group/multicastCheck.h"
#include "group/runNow.h"
#include "lifetime/releases.h"

namespace tensorhold::detail::sharing
{
namespace
{

//! Runs steps of the multicast protocol, unless there is a problem already. Their failure becomes the problem.
template <typename Steps>
void tryMulticast(Collective& call, ArenaRequest const& request, GroupArena& arena, Steps const& steps)
{
    if (!arena.multicastProblem.empty())
    {
        return;
    }
    try
    {
        steps();
        return;
    }
    catch (Error const& error)
    {
        if (request.requiresMulticast || call.isBroken())
        {
            throw;
        }
        arena.multicast.reset();
        arena.multicastProblem = error.what();
    }
    // A failed bind can ruin the context, and then there is nothing to fall back on.
    call.vote("fall back", [&] { runNow(request.device, [](CUstream /*stream*/) {}); });
}

//! The largest that any rank names. Granularities are powers of two, so that one suits all.
std::size_t agreeOnGranularity(Collective& call, char const* step, std::function<std::size_t()> const& ask)
{
    std::size_t largest = 0;
    for (auto const& ballot : call.ballot(step, [&] { return Ballot{pack(ask())}; }))
    {
        largest = std::max(largest, unpack<std::size_t>(ballot.payload));
    }
    return largest;
}

TeamPointer<float> teamPointerOf(GroupArena const& arena, std::size_t index)
{
    TeamPointer<float> team{{}, {reinterpret_cast<float*>(arena.multicast->data())}, static_cast<int>(index), 0, false};
    for (auto const& page : arena.pages)
    {
        team.peers[team.size++] = reinterpret_cast<float*>(page->get().data());
    }
    return team;
}

} // namespace

std::shared_ptr<GroupArena const> createArena(Collective& call, ArenaRequest const& request)
{
    auto const device = request.device;
    auto const ranks = call.getRanks().size();
    auto arena = std::make_shared<GroupArena>();
    arena->pages.resize(ranks);
    arena->multicastProblem = request.multicastProblem;

    auto bytes = roundUp(request.bytes,
        agreeOnGranularity(call, "measure", [&] { return PageSource::forSharing(device)->getGranularity(); }));
    tryMulticast(call, request, *arena,
        [&]
        {
            bytes = roundUp(bytes,
                agreeOnGranularity(
                    call, "measure multicast", [&] { return MulticastObject::getGranularity(device, ranks, bytes); }));
        });

    auto& own = arena->pages[call.getIndex()];
    call.lend();
    auto offers = call.ballot("create",
        [&]
        {
            // Half of the time that is left, so that the peers hear of a failure before they give up on this rank.
            auto const now = Clock::now();
            own = SharedRange::create(device, bytes, now + (call.getDeadline() - now) / 2);
            return Ballot{{}, own->exportPage()};
        });
    call.vote("import",
        [&]
        {
            for (std::size_t index = 0; index < ranks; ++index)
            {
                if (auto& page = arena->pages[index]; !page)
                {
                    page = std::make_unique<SharedRange>(device, bytes);
                    page->append(std::move(offers[index].descriptor), bytes);
                }
            }
        });
    offers.clear();

    tryMulticast(call, request, *arena,
        [&]
        {
            arena->multicast = MulticastObject::create(call, *own);
            if (request.checksMulticast)
            {
                checkMulticast(call, device, teamPointerOf(*arena, call.getIndex()));
            }
        });

    if (device >= 0)
    {
        releaseOverdue(); // After the last vote, since it may wait for the whole device.
    }
    std::vector<std::span<std::byte>> ranges;
    for (auto const& page : arena->pages)
    {
        ranges.push_back(page->get());
    }
    auto const* const result = arena.get();
    return {result,
        [kept = std::move(arena), device, ranges, timeout = request.timeout](GroupArena const* /*same*/) mutable
        { dropWhenIdle(std::move(kept), device, ranges, timeout); }};
}

} // namespace tensorhold::detail::sharing
