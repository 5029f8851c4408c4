#include "cli/command.h"
#include "io/scratchFolder.h"
#include "support/expect.h"
#include "tensorhold/core/byteSize.h"

namespace tensorhold::test
{
namespace
{

class Command : public testing::Test
{
protected:
    ScratchFolder const mFolder;
    std::string const mLog = mFolder.write("sample.csv", kSampleLog);
};

TEST_F(Command, DoctorSucceedsWithoutAGpuAndSaysWhatToDo)
{
    auto const outcome = runCommand({"doctor"});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_TRUE(containsAll(
        outcome.out, {"unusable: the NVIDIA driver", "-> ", "none", "Virtual memory", "Multicast", "Huge pages"}));
    EXPECT_EQ(outcome.err, "");
}

TEST_F(Command, DoctorShowsEachSettingAndFlagsABadOne)
{
    auto const doctorWith = [](char const* variable, char const* value)
    {
        setenv(variable, value, 1);
        auto const outcome = runCommand({"doctor"});
        unsetenv(variable);
        EXPECT_EQ(outcome.status, 0);
        return outcome.out;
    };
    EXPECT_TRUE(containsAll(doctorWith("TENSORHOLD_THREADS", "5"), {"Threads", "up to 5 "}));
    EXPECT_TRUE(containsAll(doctorWith("TENSORHOLD_PINNED_LIMIT", "3GiB"), {"3.00 GiB (TENSORHOLD_PINNED_LIMIT)"}));
    for (std::string const variable : {"TENSORHOLD_THREADS", "TENSORHOLD_LIMIT", "TENSORHOLD_PINNED_LIMIT"})
    {
        EXPECT_TRUE(containsAll(
            doctorWith(variable.c_str(), "lots\x1B"), {"invalid: " + variable, "lots\\x1b", "unset " + variable}));
    }
}

TEST_F(Command, ReplaysOnTheCpuWithoutAGpuAndSaysSo)
{
    auto const outcome = runCommand({"replay", mLog});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_TRUE(containsAll(
        outcome.out, {"CPU memory, since no GPU", "sample.csv", "5 on 2 streams", "96.00 MiB", "mid-run: 1"}));
}

TEST_F(Command, RefusesAGpuThatIsNotThere)
{
    auto const outcome = runCommand({"replay", mLog, "--memory", "gpu"});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(containsAll(outcome.err, {"no GPU is available", "--memory cpu"}));
    EXPECT_EQ(outcome.out, "");
}

TEST_F(Command, PrintsOneObjectForEachTraceFromAFreshPool)
{
    auto const outcome = runCommand({"replay", "--json", "traces/vision-streams.csv.gz", mLog});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    auto const objects = outcome.objects();
    ASSERT_EQ(objects.size(), 2U);
    EXPECT_EQ(objects[0].numbers.at("calls"), 80516);
    EXPECT_EQ(objects[0].numbers.at("peak_live_bytes"), 3530396043);
    EXPECT_LE(objects[0].numbers.at("footprint"), 1.05);

    auto const& sample = objects[1].numbers;
    EXPECT_EQ(objects[1].texts.at("trace"), mLog);
    EXPECT_EQ(objects[1].texts.at("memory"), "cpu");
    EXPECT_EQ(sample.at("calls"), 5);
    EXPECT_EQ(sample.at("unknown_frees"), 1);
    EXPECT_EQ(sample.at("live_at_end"), 1);
    EXPECT_EQ(sample.at("peak_live_bytes"), 96 * kMiB);
    EXPECT_GE(sample.at("peak_reserved_bytes"), 96 * kMiB);
    EXPECT_LT(sample.at("peak_reserved_bytes"), 256 * kMiB);
    EXPECT_DOUBLE_EQ(sample.at("footprint"), sample.at("peak_reserved_bytes") / (96 * kMiB));
    EXPECT_GT(sample.at("ns_per_call"), 0);
}

TEST_F(Command, NamesTheLineThatHitsTheLimit)
{
    auto const outcome = runCommand({"replay", mLog, "--limit", "80MiB", "--json"});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(containsAll(outcome.err, {"sample.csv", "line 4", "64.00 MiB", "80.00 MiB", "96.00 MiB"}));
    EXPECT_EQ(outcome.out, "");
    EXPECT_EQ(runCommand({"replay", mLog, "--limit", "1 GiB"}).status, 0);
}

TEST_F(Command, ReportsARequestThatNoMachineCouldServe)
{
    auto const log = mFolder.write("huge.csv", "1,0,allocate,0x100,18446744073709551615,0\n");
    auto const outcome = runCommand({"replay", log});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(containsAll(outcome.err, {"huge.csv", "line 1", "18446744073709551615"}));
}

TEST_F(Command, KeepsTheOtherResultsWhenOneTraceIsBad)
{
    auto const bad = mFolder.write("bad.csv", kSampleLog + std::string{"1,0,allocate,0x300,5.25E+08,0x0\n"});
    auto const outcome = runCommand({"replay", mLog, bad, mFolder.path("absent.csv"), mLog, "--json"});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.objects().size(), 2U);
    EXPECT_TRUE(containsAll(outcome.err, {"bad.csv", "line 8", "5.25E+08", "absent.csv", "No such file"}));
}

TEST_F(Command, PrintsFileNamesAsText)
{
    auto const log = mFolder.write("é\x1B[2J\n\xFF.csv", kSampleLog);
    constexpr std::string_view kShown = "é\\x1b[2J\\n\\xff.csv";
    EXPECT_TRUE(containsAll(runCommand({"replay", log}).out, {kShown}));
    EXPECT_TRUE(containsAll(runCommand({"replay", log + ".absent"}).err, {kShown}));
    EXPECT_TRUE(containsAll(runCommand({"replay", log, "--limit", "0"}).err, {kShown}));
    EXPECT_TRUE(containsAll(runCommand({"doctor", log}).err, {kShown}));
    EXPECT_EQ(
        runCommand({"replay", log, "--json"}).objects().at(0).texts.at("trace"), mFolder.path("é\x1B[2J\n\uFFFD.csv"));
}

TEST_F(Command, FailsWhenItsOutputCannotBeWritten)
{
    auto const outcome = runCommand({"replay", mLog, "--json"}, "/dev/full");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(containsAll(outcome.err, {"standard output", "No space left"}));
}

TEST_F(Command, ExplainsWrongUsage)
{
    auto const expectUsage = [](std::vector<std::string> const& arguments, std::string_view text)
    {
        auto const outcome = runCommand(arguments);
        EXPECT_EQ(outcome.status, 2) << text;
        EXPECT_TRUE(containsAll(outcome.err, {text}));
    };
    expectUsage({}, "doctor");
    expectUsage({"rewind"}, "rewind");
    expectUsage({"replay"}, "TRACE");
    expectUsage({"replay", mLog, "--memory", "disk"}, "gpu,cpu");
    expectUsage({"replay", mLog, "--limit", "lots"}, "\"lots\" is not a size");

    auto const help = runCommand({"replay", "--help"});
    EXPECT_EQ(help.status, 0);
    EXPECT_TRUE(containsAll(help.out, {"--memory", "--limit", "--json"}));
}

} // namespace
} // namespace tensorhold::test
