#include "harness.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

namespace tensorhold::bench
{

void Progress::fail(std::string_view name, std::string_view reason)
{
    fmt::print(stderr, "FAILED: {}: {}\n", name, reason);
    hasFailed = true;
}

Workspace& Harness::getWorkspace()
{
    return mWorkspace ? *mWorkspace : mWorkspace.emplace();
}

void Harness::run(Contest const& contest)
{
    attempt(contest.name, [&] { measure(contest); });
}

void Harness::attempt(std::string_view name, std::function<void()> const& work)
{
    try
    {
        work();
        return;
    }
    catch (std::exception const& error)
    {
        progress.fail(name, error.what());
    }
    if (mWorkspace)
    {
        mWorkspace->stream->synchronize();
    }
}

bool Harness::warmUpPeer(Contest const& contest)
{
    try
    {
        return contest.peer && contest.peer() > 0;
    }
    catch (std::exception const& error)
    {
        fmt::print(stderr, "{}, {} is skipped: {}\n", contest.name, contest.peerName, error.what());
        return false;
    }
}

void Harness::measure(Contest const& contest)
{
    contest.check();
    auto contenders = contest.references;
    contenders.push_back(contest.ours);
    auto const hasPeer = warmUpPeer(contest);
    if (hasPeer)
    {
        contenders.push_back(contest.peer);
    }
    auto const samples = interleave(contenders, contest.rounds);

    auto const report = [&](std::string const& column, std::size_t bytes, Samples const& seconds)
    { reportFigure(contest.table, contest.name, column, rateOf(bytes, median(seconds))); };
    auto const references = std::span{samples}.first(contest.references.size());
    report(kOurs, contest.bytes, samples[references.size()]);
    if (!references.empty())
    {
        report("Reference", contest.referenceBytes, *std::ranges::min_element(references, {}, median));
    }
    if (hasPeer)
    {
        report(contest.peerName, contest.bytes, samples.back());
    }
}

} // namespace tensorhold::bench
