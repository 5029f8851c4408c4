#pragma once

#include "workloads.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tensorhold::bench
{

//! One workload's figures, for each contender that finished it.
struct Run
{
    std::string name;
    bool hasSeveralStreams{};
    std::map<Contender const*, Figures> figures{};

    [[nodiscard]] std::optional<double> get(Contender const& contender, Figure figure) const
    {
        auto const found = figures.find(&contender);
        return found != figures.end() ? std::optional{found->second[figure]} : std::nullopt;
    }
};

struct Results
{
    std::string machine;
    bool onGpu{};
    std::vector<Run> traces;
    std::vector<Run> kernels;
    Run hits{"hits"};
    Run threads{"threads"};
    std::vector<std::string> notes; //!< What was skipped or failed, and why.
};

//! Prints Markdown tables of the figures.
void printFigures(Results const& results);

//! Prints a Markdown table of the project's requirements, each met, short or not measured.
void printRequirements(Results const& results);

} // namespace tensorhold::bench
