#include "cli/command.h"
#include "io/scratchFolder.h"
#include "support/expect.h"
#include "support/standIn.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/device/capabilities.h"

#include <array>

namespace tensorhold::test
{
namespace
{

TEST(Capabilities, ReportEachDeviceForItself)
{
    SKIP_UNLESS_STAND_IN("takes virtual memory from a device");
    AlteredDevice const plain{{.virtualMemory = false}};
    auto const found = getCapabilities();
    EXPECT_EQ(found.problem + found.remedy, "");
    EXPECT_TRUE(containsAll(found.libraryPath, {"/libcuda.so"}));
    EXPECT_TRUE(found.devices.at(0).virtualMemory);
    EXPECT_FALSE(found.devices.at(plain.device()).virtualMemory);
}

TEST(CommandWithGpu, DoctorListsWhatTheDriverReports)
{
    auto const outcome = runCommand({"doctor"});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_TRUE(containsAll(outcome.out, {"CUDA 1", "libcuda.so", "Virtual memory  yes", "Multicast", "Huge pages"}));
    for (int device = 0; device < deviceCount(); ++device)
    {
        std::array<char, 256> name{};
        std::size_t bytes = 0;
        require(cuDeviceGetName(name.data(), name.size(), device));
        require(cuDeviceTotalMem(&bytes, device));
        EXPECT_TRUE(containsAll(outcome.out, {"Device " + std::to_string(device), name.data(), formatByteSize(bytes)}));
    }
}

TEST(CommandWithGpu, ReplaysOnTheGpuUnlessToldOtherwise)
{
    ScratchFolder const folder;
    auto const log = folder.write("sample.csv", kSampleLog);
    auto const outcome = runCommand({"replay", log, "--json"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_TRUE(containsAll(outcome.err, {"Replaying on GPU 0"}));
    auto const result = outcome.objects().at(0);
    EXPECT_EQ(result.texts.at("memory"), "gpu");
    EXPECT_EQ(result.numbers.at("peak_live_bytes"), 96 * kMiB);
    EXPECT_GE(result.numbers.at("peak_reserved_bytes"), 96 * kMiB);

    EXPECT_EQ(runCommand({"replay", log, "--json", "--memory", "CPU"}).objects().at(0).texts.at("memory"), "cpu");
}

TEST(CommandWithGpu, GoesOnAfterATraceHitsTheLimit)
{
    ScratchFolder const folder;
    auto const large = folder.write("large.csv", kSampleLog);
    auto const small = folder.write("small.csv", "1,0,allocate,0x100,4096,0\n");
    auto const outcome = runCommand({"replay", large, small, "--memory", "gpu", "--limit", "80MiB", "--json"});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(containsAll(outcome.err, {"large.csv", "line 4", "80.00 MiB"}));
    EXPECT_EQ(outcome.objects().at(0).texts.at("trace"), small);
}

} // namespace
} // namespace tensorhold::test
