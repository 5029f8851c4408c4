#include "support/expect.h"
#include "support/gpu.h"

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>

namespace tensorhold::test
{
namespace
{

//! All that driverProbe writes, with `environment` before it on the shell's command line.
std::string probe(std::string const& environment, std::string const& argument = {})
{
    auto const program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("driverProbe");
    auto* const pipe = popen((environment + " '" + program.string() + "' " + argument + " 2>&1").c_str(), "r");
    std::string output;
    for (int character = 0; (character = std::fgetc(pipe)) != EOF;)
    {
        output.push_back(static_cast<char>(character));
    }
    EXPECT_EQ(pclose(pipe), 0) << output;
    return output;
}

std::string working(std::string const& who)
{
    return who + ": " + std::to_string(deviceCount()) + " devices; works\n";
}

TEST(DriverLoading, IsQuietWhenObjectsOutliveTheDriver)
{
    EXPECT_EQ(probe(""), working("process"));
}

TEST(DriverLoading, SaysWhenTheLibraryCannotBeLoaded)
{
    auto const folder = std::filesystem::path{testing::TempDir()} / ("tensorhold-" + std::to_string(getpid()));
    std::filesystem::create_directory(folder);
    std::ofstream{folder / "libcuda.so.1"} << "not a library";
    auto const output = probe("LD_LIBRARY_PATH='" + folder.string() + "':\"$LD_LIBRARY_PATH\"");
    std::filesystem::remove_all(folder);
    EXPECT_TRUE(containsAll(output, {"0 devices", "no GPU is available", "could not be loaded", "libcuda.so.1"}));
}

TEST(DriverLoading, SaysWhenThereIsNoDevice)
{
    auto const output = probe(onStandIn() ? "TENSORHOLD_STANDIN_DEVICES=0" : "CUDA_VISIBLE_DEVICES=");
    EXPECT_TRUE(containsAll(output, {"0 devices", "no GPU is available", "sees no device"}));
}

TEST(DriverLoading, NamesBothVersionsWhenTheDriverIsTooOld)
{
    SKIP_UNLESS_STAND_IN("it sets the driver's version");
    EXPECT_TRUE(containsAll(probe("TENSORHOLD_STANDIN_VERSION=12080"), {"0 devices", "CUDA 12.8", "13.0 is needed"}));
}

TEST(DriverLoading, AcceptsANewerDriver)
{
    SKIP_UNLESS_STAND_IN("it sets the driver's version");
    EXPECT_EQ(probe("TENSORHOLD_STANDIN_VERSION=14010"), working("process"));
}

TEST(DriverLoading, NamesAFunctionThatTheDriverLacks)
{
    SKIP_UNLESS_STAND_IN("it removes a function");
    EXPECT_TRUE(containsAll(probe("TENSORHOLD_STANDIN_OMIT=cuMemMap"), {"0 devices", "lacks cuMemMap"}));
    EXPECT_TRUE(containsAll(probe("TENSORHOLD_STANDIN_OMIT=cuGetErrorName"), {"0 devices", "lacks cuGetErrorName"}));
}

TEST(DriverLoading, CountsEveryDevice)
{
    SKIP_UNLESS_STAND_IN("it sets the number of devices");
    EXPECT_EQ(probe("TENSORHOLD_STANDIN_DEVICES=8"), "process: 8 devices; works\n");
}

TEST(DriverLoading, RefusesAForkedChildWithoutCallingTheDriver)
{
    // The child also destroys the stream that it inherited. The stand-in would report any call.
    auto const output = probe("", "fork");
    EXPECT_TRUE(containsAll(output, {"child: 0 devices", "forked", "spawn", working("parent")}));
    EXPECT_EQ(output.find('['), std::string::npos) << output;
}

} // namespace
} // namespace tensorhold::test
