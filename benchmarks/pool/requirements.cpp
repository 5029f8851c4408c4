#include "results.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

namespace tensorhold::bench
{
namespace
{

using Peers = std::span<Contender const* const>;

//! Tensorhold's figure beside the best among some peers.
struct Comparison
{
    std::optional<double> ours;
    std::optional<double> best{};
    std::string_view bestTitle{};
    bool isComplete = true; //!< Whether all of those peers ran.
    bool moreIsBetter{};

    //! Above 1 where Tensorhold is ahead.
    [[nodiscard]] std::optional<double> lead() const
    {
        if (!ours || !best)
        {
            return std::nullopt;
        }
        return moreIsBetter ? *ours / *best : *best / *ours;
    }
};

Comparison compare(Run const& run, Figure figure, Peers peers = kContenders)
{
    Comparison result{.ours = run.get(kTensorhold, figure), .moreIsBetter = figure == kMILLION_CALLS_PER_SECOND};
    for (auto const* const peer : peers)
    {
        if (!peer->isPeer())
        {
            continue;
        }
        auto const value = run.get(*peer, figure);
        result.isComplete &= value.has_value();
        if (value && (!result.best || (result.moreIsBetter ? *value > *result.best : *value < *result.best)))
        {
            result.best = value;
            result.bestTitle = peer->title;
        }
    }
    return result;
}

std::string text(std::optional<double> value, int decimals)
{
    return value ? fmt::format("{:.{}f}", *value, decimals) : "-";
}

void printRow(std::string_view measure, Comparison const& comparison, int decimals, std::string_view required,
    std::string_view verdict)
{
    auto const peer = comparison.best ? fmt::format(" ({})", comparison.bestTitle) : "";
    fmt::print("| {} | {} | {}{} | {} | {} | {} |\n", measure, text(comparison.ours, decimals),
        text(comparison.best, decimals), peer, text(comparison.lead(), 2), required, verdict);
}

void requireAtMost(std::string_view measure, Comparison const& comparison, int decimals, double most)
{
    std::string_view verdict = "not measured";
    if (comparison.ours)
    {
        verdict = *comparison.ours <= most ? "met" : "short";
    }
    printRow(measure, comparison, decimals, fmt::format("at most {}", most), verdict);
}

void requireLead(std::string_view measure, Comparison const& comparison, int decimals, double least)
{
    std::string_view verdict = "not measured";
    if (auto const lead = comparison.lead())
    {
        std::string_view const met = comparison.isComplete ? "met" : "met, among the peers that ran";
        verdict = *lead >= least ? met : "short";
    }
    printRow(measure, comparison, decimals, fmt::format("a lead of {}", least), verdict);
}

Comparison geometricMean(std::vector<Run> const& runs, Figure figure)
{
    Comparison mean{.ours = 1, .best = 1, .bestTitle = "the quickest on each"};
    auto const scale = [&](std::optional<double>& product, std::optional<double> factor)
    {
        auto const share = 1 / static_cast<double>(runs.size());
        product = product && factor ? std::optional{*product * std::pow(*factor, share)} : std::nullopt;
    };
    for (auto const& run : runs)
    {
        auto const comparison = compare(run, figure);
        scale(mean.ours, comparison.ours);
        scale(mean.best, comparison.best);
        mean.isComplete &= comparison.isComplete;
    }
    return mean;
}

} // namespace

void printRequirements(Results const& results)
{
    fmt::print("\nThe requirements. The lead is how many times better Tensorhold is than the best peer.\n\n"
               "| Measure | Tensorhold | Best peer | Lead | Required | Result |\n|---|---|---|---|---|---|\n");
    for (auto const& run : results.traces)
    {
        requireAtMost("Footprint, " + run.name, compare(run, kFIRST_FOOTPRINT), 3, run.hasSeveralStreams ? 1.05 : 1.03);
    }
    for (auto const& run : results.traces)
    {
        requireLead("ns a call, " + run.name, compare(run, kNS_PER_CALL), 0, 1.5);
    }
    if (!results.traces.empty())
    {
        requireLead("ns a call, geometric mean", geometricMean(results.traces, kNS_PER_CALL), 0, 3);
    }
    requireAtMost("Hit, ns", compare(results.hits, kHIT_NS), 1, 60);
    requireAtMost("Hit on large blocks, ns", compare(results.hits, kLARGE_HIT_NS), 1, 60);
    requireAtMost("Hit among 100,000 live blocks, ns", compare(results.hits, kCROWDED_HIT_NS), 1, 120);
    requireAtMost("Hit across 100,000 live blocks, ns", compare(results.hits, kSCATTERED_HIT_NS), 1, 120);
    requireAtMost("Hit among 100,000 holes, ns", compare(results.hits, kHOLED_HIT_NS), 1, 120);
    for (auto const& run : results.kernels)
    {
        constexpr std::array kCaching{&kTorch, &kTorchExpandable, &kRmmPool};
        auto const torch = Peers{kCaching}.first(2);
        requireLead(fmt::format("Footprint, {}, against PyTorch and RMM's pool", run.name),
            compare(run, kFIRST_FOOTPRINT, kCaching), 3, 1);
        requireLead(
            fmt::format("ms, first pass of {}, against PyTorch", run.name), compare(run, kFIRST_MS, torch), 0, 1);
        requireLead(
            fmt::format("ms, later pass of {}, against PyTorch", run.name), compare(run, kLATER_MS, torch), 0, 1);
    }
    requireLead(fmt::format("Million calls a second, {} threads", kThreadCount),
        compare(results.threads, kMILLION_CALLS_PER_SECOND), 2, 1);
}

} // namespace tensorhold::bench
