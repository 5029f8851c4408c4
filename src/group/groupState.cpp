#include "group/groupState.h"

#include "core/forkWatch.h"
#include "tensorhold/group/teamPointer.h"

#include <atomic>

namespace tensorhold::detail::sharing
{

GroupState::GroupState(int rank, int size, Group::AllGather const& allGather, GroupOptions const& options)
    : mOptions{options}
    , mSize{size}
    , mMesh{rank, options.timeout, [this] { raiseStatuses(); }}
{
    auto const meeting = meet(rank, size, allGather, options);
    mDevice = meeting.device;
    std::map<int, Endpoint> endpoints;
    for (auto const& hello : meeting.hellos)
    {
        if (hello.host.get() == meeting.hellos[rank].host.get())
        {
            mDomain.insert(hello.rank);
            mHellos.emplace(hello.rank, hello);
            endpoints.emplace(hello.rank, hello.endpoint);
        }
    }
    Collective call{mMesh, mDomain, "Group"};
    mMesh.connect(endpoints, *meeting.listener, call.getDeadline());
    mLinks = Links{call, mDevice, mHellos};
}

std::unique_lock<std::mutex> GroupState::lock(char const* operation)
{
    if (mFork.isInherited())
    {
        failForked(operation);
    }
    std::unique_lock guard{mMutex};
    if (mIsClosed)
    {
        fail("{}: the group is closed", operation);
    }
    return guard;
}

void GroupState::checkRanks(char const* operation, std::set<int> const& ranks) const
{
    if (ranks.size() < 2)
    {
        fail("{}: needs at least 2 ranks, not {}", operation, ranks.size());
    }
    for (auto const rank : ranks)
    {
        if (rank < 0 || rank >= mSize)
        {
            fail("{}: a group of {} has no rank {}", operation, mSize, rank);
        }
        if (!mDomain.contains(rank))
        {
            fail("{}: rank {} is on another host than rank {}, and memory is shared only within a domain", operation,
                rank, getRank());
        }
    }
    if (!ranks.contains(getRank()))
    {
        fail("{}: this is rank {}, which is not among {}", operation, getRank(), nameRanks(ranks));
    }
}

std::set<int> GroupState::findSharers(std::set<int> const& ranks) const
{
    std::map<Uuid, int> owners;
    for (auto const rank : ranks)
    {
        if (auto const [owner, isNew] = owners.emplace(mHellos.at(rank).gpu, rank); !isNew && mDevice >= 0)
        {
            return {owner->second, rank};
        }
    }
    return {};
}

std::string GroupState::findMulticastProblem(std::set<int> const& ranks) const
{
    if (mOptions.multicast == MulticastPolicy::kOFF)
    {
        return "the group has multicast switched off";
    }
    if (mDevice < 0)
    {
        return "host memory has no multicast";
    }
    if (auto const sharers = findSharers(ranks); !sharers.empty())
    {
        return nameRanks(sharers) + " are on one GPU";
    }
    for (auto const rank : ranks)
    {
        if (!mHellos.at(rank).canMulticast)
        {
            return formatText("the GPU of rank {} does not support multicast", rank);
        }
    }
    return ranks.size() > kMostTeamRanks ? formatText("there are more than {} ranks", kMostTeamRanks) : "";
}

std::unique_ptr<TeamAllocation> GroupState::allocate(
    char const* operation, std::set<int> const& ranks, TensorRequest const& request)
{
    auto const guard = lock(operation);
    Collective call{mMesh, ranks, operation};
    auto team = mTeams.find(ranks);
    if (team == mTeams.end())
    {
        if (auto const problem = mLinks.findAccessProblem(ranks); !problem.empty())
        {
            fail("{}: {}; allocate among ranks whose GPUs are peers", operation, problem);
        }
        ArenaRequest growth{mDevice, mOptions.arenaBytes, mOptions.multicast == MulticastPolicy::kREQUIRE,
            findMulticastProblem(ranks), true, mOptions.timeout};
        if (growth.requiresMulticast && !growth.multicastProblem.empty())
        {
            fail("{}: the group requires multicast, but {}", operation, growth.multicastProblem);
        }
        team = mTeams.emplace(ranks, std::move(growth)).first;
    }
    return team->second.allocate(call, request);
}

void GroupState::vote(
    char const* operation, std::set<int> const& ranks, char const* step, std::function<void()> const& action)
{
    auto const guard = lock(operation);
    Collective{mMesh, ranks, operation}.vote(step, action);
}

void GroupState::close()
{
    if (mFork.isInherited())
    {
        return;
    }
    std::scoped_lock const guard{mMutex};
    if (std::exchange(mIsClosed, true))
    {
        return;
    }
    auto const teams = std::exchange(mTeams, {});
    std::shared_ptr<void> const hangUp{nullptr, [this](void*) { mMesh.hangUp(); }};
    Collective call{mMesh, mDomain, "Group::close"};
    call.vote("close",
        [&]
        {
            if (mDevice >= 0 && awaitDevice(mDevice, call.getDeadline()) != DeviceWork::kDONE)
            {
                fail("device {} is still busy, or is capturing a graph", mDevice);
            }
        });
}

void GroupState::watch(std::weak_ptr<std::uint32_t> status)
{
    std::scoped_lock const guard{mMutex};
    std::erase_if(mStatuses, [](auto const& earlier) { return earlier.expired(); });
    mStatuses.push_back(std::move(status));
}

void GroupState::raiseStatuses()
{
    for (auto const& watched : mStatuses)
    {
        if (auto const status = watched.lock())
        {
            std::uint32_t healthy = 0;
            std::atomic_ref{*status}.compare_exchange_strong(healthy, BarrierRef::kGroupBroken);
        }
    }
}

void GroupState::breakOff(char const* operation, std::string const& reason)
{
    std::scoped_lock const guard{mMutex};
    Collective const stillWhole{mMesh, mDomain, operation};
    mMesh.breakOff(formatText("{}: {}", operation, reason));
}

} // namespace tensorhold::detail::sharing
