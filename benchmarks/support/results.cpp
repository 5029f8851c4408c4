#include "results.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdio>

namespace tensorhold::bench
{
namespace
{

void printLine(nlohmann::json const& line)
{
    std::puts(line.dump().c_str());
    std::fflush(stdout);
}

void printFigure(std::string const& table, std::string const& row, std::string const& column, nlohmann::json figure)
{
    nlohmann::json line;
    line["tables"][table][row][column] = std::move(figure);
    printLine(line);
}

} // namespace

void reportFigure(std::string const& table, std::string const& row, std::string const& column, double value)
{
    printFigure(table, row, column, value);
}

void reportSamples(
    std::string const& table, std::string const& row, std::string const& column, std::vector<double> const& samples)
{
    printFigure(table, row, column,
        {{"median", median(samples)}, {"low", std::ranges::min(samples)}, {"high", std::ranges::max(samples)}});
}

void reportVersion(std::string const& library, std::string const& version)
{
    nlohmann::json line;
    line["versions"][library] = version;
    printLine(line);
}

double median(std::vector<double> samples)
{
    std::ranges::sort(samples);
    return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

} // namespace tensorhold::bench
