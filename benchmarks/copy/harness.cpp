#include "harness.h"

#include <fmt/format.h>

#include <algorithm>

namespace tensorhold::bench
{
namespace
{

std::string formatRate(std::optional<double> rate)
{
    return formatFigure(rate, rate < 1000.0 ? 1 : 0);
}

} // namespace

Workspace& Harness::getWorkspace()
{
    return mWorkspace ? *mWorkspace : mWorkspace.emplace();
}

void Harness::run(Contest const& contest)
{
    if (!attempt(contest.name, [&] { measure(contest); }))
    {
        fmt::print("| {} | failed | - | - | - |\n", contest.name);
    }
}

bool Harness::attempt(std::string_view name, std::function<void()> const& work)
{
    try
    {
        work();
        return true;
    }
    catch (std::exception const& error)
    {
        report.fail(name, error.what());
    }
    if (mWorkspace)
    {
        mWorkspace->stream->synchronize();
    }
    return false;
}

bool Harness::warmUpPeer(Contest const& contest)
{
    try
    {
        return contest.peer && contest.peer() > 0;
    }
    catch (std::exception const& error)
    {
        report.note(fmt::format("{}, {}: skipped: {}", contest.name, contest.peerName, error.what()));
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

    std::optional<double> reference;
    for (std::size_t index = 0; index < contest.references.size(); ++index)
    {
        reference = std::max(reference.value_or(0), rateOf(contest.referenceBytes, median(samples[index])));
    }
    auto const ours = rateOf(contest.bytes, median(samples[contest.references.size()]));
    auto const peer = hasPeer ? std::optional{rateOf(contest.bytes, median(samples.back()))} : std::nullopt;
    auto const base = reference ? reference : peer;
    auto const share = base ? fmt::format("{:.1f}%", 100 * ours / *base) : "-";
    auto const peerText = fmt::format("{} ({})", peer ? formatRate(peer) : "skipped", contest.peerName);
    fmt::print("| {} | {} | {} | {} | {} |\n", contest.name, formatRate(ours), formatRate(reference), peerText, share);
    if (contest.required > 0)
    {
        report.add({contest.name, fmt::format("{} ({})", formatRate(ours), share), formatRate(reference), peerText,
            fmt::format("{:.0f}% of the {}", 100 * contest.required, reference ? "reference" : "peer"),
            base ? verdictOf(ours >= contest.required * *base) : "not measured"});
    }
}

void printContestHead(std::string_view caption)
{
    printTableHead(caption, "Work | Tensorhold | Reference | Peer | Share");
}

} // namespace tensorhold::bench
