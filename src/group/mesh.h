#pragma once

#include "group/channel.h"

#include <functional>
#include <map>
#include <set>

namespace tensorhold::detail::sharing
{

//! What one rank brings to a step, for all the others.
struct Ballot
{
    std::string payload{};
    Descriptor descriptor{};
};

//! A socket to each other rank of a domain. Not thread-safe.
class Mesh
{
public:
    //! `onBreak` is called once, when the mesh breaks.
    Mesh(int rank, std::chrono::milliseconds timeout, std::function<void()> onBreak);

    //! Collective over the ranks of `endpoints`, this one among them. Their first vote shows that it worked.
    void connect(std::map<int, Endpoint> const& endpoints, Listener& listener, Clock::time_point deadline);

    //! Tells the peers why, hangs up, and throws Error. All later use throws too. It first gives the ranks of
    //! `awaited` until `deadline` to hang up.
    [[noreturn]] void breakOff(
        std::string const& reason, std::set<int> const& awaited = {}, Clock::time_point deadline = {});
    void hangUp() noexcept;

    [[nodiscard]] bool isBroken() const noexcept
    {
        return !mBreakReason.empty();
    }

    [[nodiscard]] int getRank() const noexcept
    {
        return mRank;
    }

    [[nodiscard]] std::chrono::milliseconds getTimeout() const noexcept
    {
        return mTimeout;
    }

private:
    friend class Collective;

    struct Peer
    {
        Channel channel;
        std::uint64_t steps{}; //!< The number of votes that it and this rank have both taken part in.
    };

    int mRank;
    std::chrono::milliseconds mTimeout;
    std::function<void()> mOnBreak;
    std::map<int, Peer> mPeers;
    std::string mBreakReason;
};

//! One call of some ranks, as a series of votes under one deadline.
class Collective
{
public:
    //! `ranks` must outlive this object. Throws Error if the mesh is broken.
    Collective(Mesh& mesh, std::set<int> const& ranks, char const* operation);

    //! Runs `action`, and returns every rank's ballot in rank order. If it threw on any rank, all throw: OutOfMemory
    //! if the lowest such rank did, else Error. Breaks the mesh if a rank is gone, late or in another call.
    std::vector<Ballot> ballot(char const* step, std::function<Ballot()> const& action);
    void vote(
        char const* step, std::function<void()> const& action = [] {});

    //! Says that the peers' later steps use what this rank would release if it threw. A rank that dies between two
    //! messages leaves some peers a step ahead, so from now on a break waits briefly for them to end that step.
    void lend() noexcept
    {
        mIsLending = true;
    }

    [[nodiscard]] std::set<int> const& getRanks() const noexcept
    {
        return mRanks;
    }

    //! This rank's place among them.
    [[nodiscard]] std::size_t getIndex() const noexcept
    {
        return static_cast<std::size_t>(std::distance(mRanks.begin(), mRanks.find(mMesh.mRank)));
    }

    [[nodiscard]] Clock::time_point getDeadline() const noexcept
    {
        return mDeadline;
    }

    [[nodiscard]] bool isBroken() const noexcept
    {
        return mMesh.isBroken();
    }

private:
    struct Frame;

    [[nodiscard]] std::map<int, Message> exchange(char const* step, Frame frame, Ballot const& own);
    void checkFrame(int rank, Message const& message, Frame const& own) const;
    [[noreturn]] void breakOff(std::string const& reason) const;

    Mesh& mMesh;
    std::set<int> const& mRanks;
    char const* mOperation;
    Clock::time_point mDeadline;
    bool mIsLending{};
};

//! "rank 1" or "rank 1 and rank 3".
[[nodiscard]] std::string nameRanks(std::set<int> const& ranks);

} // namespace tensorhold::detail::sharing
