#pragma once

#include <string>
#include <vector>

// Each function prints one line of JSON at once, so a forked child may call it, and a crash loses nothing that was
// measured before. benchmarks/README.md has the format.

namespace tensorhold::bench
{

//! The column of Tensorhold's own figures.
inline constexpr char const* kOurs = "Tensorhold";

void reportFigure(std::string const& table, std::string const& row, std::string const& column, double value);

//! Reports the median of `samples`, with their range.
void reportSamples(
    std::string const& table, std::string const& row, std::string const& column, std::vector<double> const& samples);

//! Adds to what run.py itself finds out about the machine and the libraries.
void reportVersion(std::string const& library, std::string const& version);

//! `samples` must not be empty.
[[nodiscard]] double median(std::vector<double> samples);

} // namespace tensorhold::bench
