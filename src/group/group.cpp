#include "tensorhold/group/group.h"

#include "core/forkSafeMutex.h"
#include "group/groupState.h"

namespace tensorhold
{
namespace
{

//! Under forkSafeMutex<Group>. It is never destroyed, so that exit waits for no GPU.
std::optional<Group>& defaultGroup()
{
    static auto& group = *new std::optional<Group>;
    return group;
}

} // namespace

Group::Group(int rank, int size, AllGather const& allGather, GroupOptions const& options)
    : mState{std::make_shared<detail::sharing::GroupState>(rank, size, allGather, options)}
{
}

Group Group::getDefault()
{
    std::scoped_lock const lock{forkSafeMutex<Group>()};
    if (!defaultGroup())
    {
        fail("there is no default Group; pass a group, or call Group::setDefault");
    }
    return *defaultGroup();
}

void Group::setDefault(std::optional<Group> group)
{
    std::scoped_lock const lock{forkSafeMutex<Group>()};
    defaultGroup().swap(group);
}

int Group::getRank() const noexcept
{
    return mState->getRank();
}

int Group::getSize() const noexcept
{
    return mState->getSize();
}

std::set<int> const& Group::getDomain() const noexcept
{
    return mState->getDomain();
}

int Group::getDevice() const noexcept
{
    return mState->getDevice();
}

bool Group::sharesGpu() const noexcept
{
    return !mState->findSharers(getDomain()).empty();
}

void Group::barrier() const
{
    mState->vote("Group::barrier", getDomain(), "barrier", [] {});
}

void Group::close() const
{
    mState->close();
}

} // namespace tensorhold
