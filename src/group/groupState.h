#pragma once

#include "group/hello.h"
#include "group/links.h"
#include "group/team.h"

namespace tensorhold::detail::sharing
{

//! The state behind a Group, whose header has the contracts. One lock puts the collective calls in an order.
class GroupState
{
public:
    GroupState(int rank, int size, Group::AllGather const& allGather, GroupOptions const& options);

    [[nodiscard]] static GroupState& of(Group const& group) noexcept
    {
        return *group.mState;
    }

    //! Throws Error unless they are at least two of the domain, this one among them.
    void checkRanks(char const* operation, std::set<int> const& ranks) const;

    // Collective over `ranks`, which have been checked.
    [[nodiscard]] std::unique_ptr<TeamAllocation> allocate(
        char const* operation, std::set<int> const& ranks, TensorRequest const& request);
    void vote(char const* operation, std::set<int> const& ranks, char const* step, std::function<void()> const& action);

    void close();

    //! Has `status` set to BarrierRef::kGroupBroken when the group breaks.
    void watch(std::weak_ptr<std::uint32_t> status);
    //! Breaks the group, unless it is broken already, and throws Error with the first reason.
    [[noreturn]] void breakOff(char const* operation, std::string const& reason);

    [[nodiscard]] int getRank() const noexcept
    {
        return mMesh.getRank();
    }

    [[nodiscard]] int getSize() const noexcept
    {
        return mSize;
    }

    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

    [[nodiscard]] std::set<int> const& getDomain() const noexcept
    {
        return mDomain;
    }

    [[nodiscard]] std::chrono::milliseconds getTimeout() const noexcept
    {
        return mOptions.timeout;
    }

    [[nodiscard]] Links const& getLinks() const noexcept
    {
        return mLinks;
    }

    //! Empty unless two of `ranks` are on one GPU.
    [[nodiscard]] std::set<int> findSharers(std::set<int> const& ranks) const;

private:
    [[nodiscard]] std::unique_lock<std::mutex> lock(char const* operation);
    [[nodiscard]] std::string findMulticastProblem(std::set<int> const& ranks) const;
    void raiseStatuses();

    GroupOptions mOptions;
    int mSize;
    int mDevice = -1;
    std::set<int> mDomain;
    std::map<int, Hello> mHellos; //!< The domain's.
    Links mLinks;
    ForkWatch mFork;

    std::mutex mMutex;
    std::map<std::set<int>, Team> mTeams;
    Mesh mMesh; //!< Hangs up before the teams wait for the GPU.
    std::vector<std::weak_ptr<std::uint32_t>> mStatuses;
    bool mIsClosed{};
};

} // namespace tensorhold::detail::sharing
