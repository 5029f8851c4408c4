#include "group/mesh.h"

#include "tensorhold/core/log.h"

namespace tensorhold::detail::sharing
{
namespace
{

enum class Outcome : std::uint32_t
{
    kDONE,
    kFAILED,
    kOUT_OF_MEMORY,
    kBROKEN //!< The sender has broken off. This can arrive in any step.
};

constexpr std::size_t kMostErrorBytes = 1024;
//! A peer that got through the call's last vote does not hang up, so the whole timeout would be too long.
constexpr std::chrono::seconds kLongestLinger{2};

struct Header
{
    Outcome outcome;
    std::uint32_t rankCount;
    std::uint64_t rankHash;
    std::uint64_t sequence;
    Text<24> step;
};

void awaitClose(Channel& channel, Clock::time_point deadline)
{
    while (!channel.isClosed())
    {
        if (auto poll = channel.getPoll(); !channel.receive() && !channel.isClosed() && !waitFor({&poll, 1}, deadline))
        {
            return;
        }
    }
}

} // namespace

//! It is followed by the payload, or by the text of an error.
struct Collective::Frame : Header
{
};

std::string nameRanks(std::set<int> const& ranks)
{
    std::string text;
    for (auto const rank : ranks)
    {
        text += formatText("{}rank {}", text.empty() ? "" : rank == *ranks.rbegin() ? " and " : ", ", rank);
    }
    return text;
}

Mesh::Mesh(int rank, std::chrono::milliseconds timeout, std::function<void()> onBreak)
    : mRank{rank}
    , mTimeout{timeout}
    , mOnBreak{std::move(onBreak)}
{
}

void Mesh::connect(std::map<int, Endpoint> const& endpoints, Listener& listener, Clock::time_point deadline)
{
    // If one rank cannot be reached, we still connect to the rest, or they would blame this rank.
    std::string problem;
    std::set<int> awaited;
    for (auto const& [rank, endpoint] : endpoints)
    {
        try
        {
            if (rank < mRank)
            {
                mPeers.emplace(rank, Peer{Channel::dial(endpoint, pack(mRank))});
            }
            else if (rank > mRank)
            {
                awaited.insert(rank);
            }
        }
        catch (Error const& error)
        {
            problem = formatText("rank {} cannot reach rank {} at the step 'connect': {}", mRank, rank, error.what());
        }
    }
    try
    {
        while (!awaited.empty())
        {
            if (auto caller = listener.admit())
            {
                if (auto const rank = unpack<int>(caller->greeting); awaited.erase(rank) != 0)
                {
                    mPeers.emplace(rank, Peer{std::move(caller->channel)});
                }
            }
            else if (auto polls = listener.getPolls(); !waitFor(polls, deadline))
            {
                break;
            }
        }
    }
    catch (Error const& error)
    {
        problem = formatText("rank {} failed at the step 'connect': {}", mRank, error.what());
    }
    if (!problem.empty() || !awaited.empty())
    {
        breakOff(!problem.empty() ? "Group: " + problem
                                  : formatText("Group: {} did not come within {} ms at the step 'connect'",
                                      nameRanks(awaited), mTimeout.count()));
    }
}

void Mesh::breakOff(std::string const& reason, std::set<int> const& awaited, Clock::time_point deadline)
{
    if (!isBroken())
    {
        mBreakReason = reason;
        auto const farewell = pack(Header{Outcome::kBROKEN, 0, 0, 0, {}}) + reason.substr(0, kMostErrorBytes);
        for (auto const& [rank, peer] : mPeers)
        {
            logFailure([&channel = peer.channel, &farewell] { static_cast<void>(channel.send(farewell)); });
            peer.channel.stopSending();
        }
        mOnBreak();
        for (auto& [rank, peer] : mPeers)
        {
            if (awaited.contains(rank))
            {
                logFailure([&channel = peer.channel, deadline] { awaitClose(channel, deadline); });
            }
        }
        hangUp();
    }
    throw Error{reason};
}

void Mesh::hangUp() noexcept
{
    mPeers.clear();
}

Collective::Collective(Mesh& mesh, std::set<int> const& ranks, char const* operation)
    : mMesh{mesh}
    , mRanks{ranks}
    , mOperation{operation}
    , mDeadline{Clock::now() + mesh.mTimeout}
{
    if (mesh.isBroken())
    {
        fail("{}: the group is broken: {}", operation, mesh.mBreakReason);
    }
}

void Collective::vote(char const* step, std::function<void()> const& action)
{
    ballot(step,
        [&]
        {
            action();
            return Ballot{};
        });
}

std::vector<Ballot> Collective::ballot(char const* step, std::function<Ballot()> const& action)
{
    Frame frame{{Outcome::kDONE, static_cast<std::uint32_t>(mRanks.size()), 0, 0, {}}};
    frame.step.set(step);
    for (auto const rank : mRanks)
    {
        frame.rankHash = frame.rankHash * 1000003 + static_cast<std::uint64_t>(rank);
    }
    Ballot own;
    try
    {
        own = action();
    }
    catch (std::exception const& error)
    {
        bool const isFull = dynamic_cast<OutOfMemory const*>(&error) != nullptr;
        frame.outcome = isFull ? Outcome::kOUT_OF_MEMORY : Outcome::kFAILED;
        own.payload = std::string{error.what()}.substr(0, kMostErrorBytes);
    }

    std::map<int, Message> messages;
    try
    {
        messages = exchange(step, frame, own);
    }
    catch (std::exception const& error)
    {
        // Some peers may have got this rank's message and others not, so they cannot go on together.
        breakOff(mMesh.isBroken()
                ? error.what()
                : formatText("{}: rank {} failed at the step '{}': {}", mOperation, mMesh.mRank, step, error.what()));
    }
    auto& mine = messages[mMesh.mRank] = {pack(frame) + own.payload, {}};
    mine.descriptors.push_back(std::move(own.descriptor));

    std::vector<Ballot> ballots;
    for (auto& [rank, message] : messages)
    {
        std::string_view rest{message.bytes};
        if (auto const outcome = unpack<Header>(rest).outcome; outcome != Outcome::kDONE)
        {
            auto const text = formatText("{}: rank {} failed at the step '{}': {}", mOperation, rank, step, rest);
            if (outcome == Outcome::kOUT_OF_MEMORY)
            {
                throw OutOfMemory{text};
            }
            throw Error{text};
        }
        message.descriptors.resize(1);
        ballots.push_back({std::string{rest}, std::move(message.descriptors.front())});
    }
    return ballots;
}

std::map<int, Message> Collective::exchange(char const* step, Frame frame, Ballot const& own)
{
    auto awaited = mRanks;
    awaited.erase(mMesh.mRank);
    for (auto const rank : awaited)
    {
        // No rank gets more than a step ahead, so there is room. A peer that has gone is found out below.
        auto& peer = mMesh.mPeers.at(rank);
        frame.sequence = ++peer.steps;
        static_cast<void>(peer.channel.send(pack(frame) + own.payload, {&own.descriptor, own.descriptor ? 1U : 0U}));
    }

    std::map<int, Message> messages;
    while (!awaited.empty())
    {
        std::vector<pollfd> polls;
        for (auto const rank : std::set{awaited})
        {
            auto& peer = mMesh.mPeers.at(rank);
            if (auto message = peer.channel.receive())
            {
                frame.sequence = peer.steps;
                checkFrame(rank, *message, frame);
                messages.emplace(rank, std::move(*message));
                awaited.erase(rank);
            }
            else if (peer.channel.isClosed())
            {
                breakOff(
                    formatText("{}: rank {} has ended or left the group at the step '{}'", mOperation, rank, step));
            }
            else
            {
                polls.push_back(peer.channel.getPoll());
            }
        }
        if (!polls.empty() && !waitFor(polls, mDeadline))
        {
            breakOff(formatText("{}: {} did not answer within {} ms at the step '{}'", mOperation, nameRanks(awaited),
                mMesh.mTimeout.count(), step));
        }
    }
    return messages;
}

void Collective::breakOff(std::string const& reason) const
{
    mMesh.breakOff(reason, mIsLending ? mRanks : std::set<int>{}, std::min(mDeadline, Clock::now() + kLongestLinger));
}

void Collective::checkFrame(int rank, Message const& message, Frame const& own) const
{
    std::string_view rest{message.bytes};
    auto const theirs = unpack<Header>(rest);
    if (theirs.outcome == Outcome::kBROKEN)
    {
        breakOff(std::string{rest});
    }
    if (theirs.sequence != own.sequence || theirs.step.get() != own.step.get())
    {
        breakOff(formatText("{}: rank {} is at the step '{}', but rank {} is at '{}'; all ranks must make their "
                            "collective calls in one order",
            mOperation, mMesh.mRank, own.step.get(), rank, theirs.step.get()));
    }
    if (theirs.rankCount != own.rankCount || theirs.rankHash != own.rankHash)
    {
        breakOff(formatText("{}: rank {} names {} at the step '{}', but rank {} names others", mOperation, mMesh.mRank,
            nameRanks(mRanks), own.step.get(), rank));
    }
}

} // namespace tensorhold::detail::sharing
