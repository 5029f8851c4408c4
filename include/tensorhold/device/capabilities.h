#pragma once

#include "tensorhold/detail/core/export.h"

#include <cstddef>
#include <string>
#include <vector>

namespace tensorhold
{

//! What one GPU is, and what it offers.
struct DeviceCapabilities
{
    std::string name;
    std::size_t totalBytes{};
    int computeMajor{};
    int computeMinor{};
    bool virtualMemory{}; //!< Without it a DevicePool cannot move pages.
    bool multicast{};
};

//! What the NVIDIA driver offers this process.
struct Capabilities
{
    std::string problem;     //!< Why no GPU can be used. Empty if one can.
    std::string remedy;      //!< What to do about the problem.
    int cudaVersion{};       //!< The newest that the driver supports, as 13000 for 13.0. 0 if unknown.
    std::string libraryPath; //!< The driver's file, whose name ends in its release. Empty if there is a problem.
    std::vector<DeviceCapabilities> devices;
};

//! Takes no GPU memory. Does not throw for a missing or unusable driver.
[[nodiscard]] TENSORHOLD_API Capabilities getCapabilities();

} // namespace tensorhold
