#include "commands.h"
#include "core/environment.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/error.h"
#include "tensorhold/core/threads.h"
#include "tensorhold/device/capabilities.h"
#include "terminal.h"

#include <fmt/core.h>

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

namespace tensorhold::cli
{
namespace
{

void printDevice(std::size_t index, DeviceCapabilities const& device)
{
    printItem(fmt::format("Device {}", index),
        fmt::format("{}, {}, compute capability {}.{}", printable(device.name), formatByteSize(device.totalBytes),
            device.computeMajor, device.computeMinor));
    printItem("  Virtual memory", device.virtualMemory ? "yes" : "no",
        device.virtualMemory ? ""
                             : "The pool works but cannot move pages, so it holds more memory. On a virtual GPU, ask "
                               "for unified memory to be enabled, or for the whole card.");
    printItem("  Multicast", device.multicast ? "yes" : "no",
        device.multicast ? ""
                         : "Work on one GPU does not need it. It takes Hopper or later GPUs joined by NVSwitch, with "
                           "nvidia-fabricmanager running.");
}

void printGpus()
{
    auto const found = getCapabilities();
    if (!found.problem.empty())
    {
        printItem("Driver", "unusable: " + printable(found.problem), found.remedy);
        printItem("Devices", "none", "CPU tensors, pools of host pages and `replay --memory cpu` work without one.");
        printItem("Virtual memory", "host pages only");
        printItem("Multicast", "no, since it needs GPUs");
        return;
    }
    printItem("Driver",
        fmt::format(
            "CUDA {}.{}, {}", found.cudaVersion / 1000, found.cudaVersion % 1000 / 10, printable(found.libraryPath)));
    printItem("Devices", std::to_string(found.devices.size()));
    for (std::size_t index = 0; index < found.devices.size(); ++index)
    {
        printDevice(index, found.devices[index]);
    }
}

void printHugePages()
{
    constexpr char const* kSetting = "/sys/kernel/mm/transparent_hugepage/enabled";
    // The file reads "always [madvise] never".
    std::ifstream file{kSetting};
    std::string mode;
    if (!std::getline(std::getline(file, mode, '['), mode, ']'))
    {
        printItem("Huge pages", "no: this kernel or sandbox has no transparent huge pages",
            "Everything works, but large host buffers are slower to set up. Use a kernel that has them.");
    }
    else if (mode == "never")
    {
        printItem("Huge pages", "no: transparent huge pages are switched off",
            fmt::format("Large host buffers are slower to set up. Run: echo madvise | sudo tee {}", kSetting));
    }
    else
    {
        printItem("Huge pages", fmt::format("yes (transparent, {})", mode));
    }
}

void printThreads()
{
    try
    {
        printItem("Threads", fmt::format("up to {} for a host copy or pinning", getThreadLimit()));
    }
    catch (Error const& error)
    {
        printItem("Threads", fmt::format("invalid: {}", error.what()),
            fmt::format(
                "Large host copies and pinning fail until you correct or unset {}.", environment::kThreads.name));
    }
}

void printLimit(std::string_view label, environment::Variable<std::size_t> const& variable)
{
    try
    {
        auto const limit = variable.read();
        printItem(label, limit ? fmt::format("{} ({})", formatByteSize(*limit), variable.name) : "none");
    }
    catch (Error const& error)
    {
        printItem(label, fmt::format("invalid: {}", error.what()),
            fmt::format("Allocations fail until you correct or unset {}.", variable.name));
    }
}

} // namespace

void doctor()
{
    printItem("Tensorhold", TENSORHOLD_VERSION);
    printGpus();
    printHugePages();
    printThreads();
    printLimit("Pool limit", environment::kLimit);
    printLimit("Pinned limit", environment::kPinnedLimit);
}

void doctorGroup()
{
    auto const program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("tensorhold-doctor-group");
    execl(program.c_str(), program.c_str(), nullptr);
    throw Error{fmt::format("doctor --group: cannot run {}: {}. It is built where there is MPI: install "
                            "libopenmpi-dev and openmpi-bin, and build Tensorhold afresh with CMake",
        printable(program.string()), std::generic_category().message(errno))};
}

} // namespace tensorhold::cli
