#include "cli/command.h"
#include "io/scratchFolder.h"
#include "support/expect.h"
#include "tensorhold/core/byteSize.h"

namespace tensorhold::test
{
namespace
{

class CheckpointCommand : public testing::Test
{
protected:
    static std::string makeFile()
    {
        std::string const header
            = R"({"__metadata__":{"by":"\u001b[2J"},"a\n\u001b":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]}})";
        return static_cast<char>(header.size()) + std::string(7, '\0') + header + std::string(12, 'x');
    }

    ScratchFolder const mFolder;
    std::string const mFile = mFolder.write("model.safetensors", makeFile());
};

TEST_F(CheckpointCommand, InspectPrintsNamesAsText)
{
    auto const outcome = runCommand({"inspect", mFolder.path()});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_TRUE(containsAll(outcome.out, {"1 tensor of 12", "BF16", "(2, 3)", "by = ", R"(a\n\x1b)"}));
    EXPECT_EQ(outcome.out.find('\x1B'), std::string::npos);
    EXPECT_TRUE(containsAll(runCommand({"inspect", mFile, "--json"}).out,
        {R"("name":"a\n\u001b","dtype":"BF16","shape":[2,3],"bytes":12)", R"("metadata":{"by":"\u001b[2J"})"}));
}

TEST_F(CheckpointCommand, NoCommandPrintsAC1ControlCharacter)
{
    std::string const header = "{\"__metadata__\":{\"\u009B\":\"\u009B\"},\"\u009B\":{\"dtype\":\"U8\",\"shape\":[1],"
                               "\"data_offsets\":[0,1]}}";
    auto const content = static_cast<char>(header.size()) + std::string(7, '\0') + header;
    // The character in UTF-8, and as the byte that terminals of 8 bits obey.
    for (std::string const control : {"\xC2\x9B", "\x9B"})
    {
        auto const whole = mFolder.write(control + "whole", content + 'x');
        auto const cut = mFolder.write(control + "cut", content);
        auto const log = mFolder.write(control + ".csv", "1," + control + ",allocate,0x1,4,0x0," + control + ",4\n");
        auto const page = mFolder.path(control + ".html");
        for (auto const& arguments :
            std::vector<std::vector<std::string>>{{"inspect", whole}, {"inspect", whole, "--json"}, {"inspect", cut},
                {"load", whole, "--json"}, {"load", control}, {"load", whole, "--memory", control}, {"replay", log},
                {"replay", log, "--json"}, {"replay", log, "--limit", control}, {"report", log, "-o", page},
                {"report", log, "-o", page + "/below"}, {control}})
        {
            auto const outcome = runCommand(arguments);
            EXPECT_NE(outcome.out + outcome.err, "");
            EXPECT_EQ((outcome.out + outcome.err).find('\x9B'), std::string::npos) << testing::PrintToString(arguments);
        }
        EXPECT_TRUE(readFile(page).ends_with("</html>\n"));
        EXPECT_EQ(readFile(page).find('\x9B'), std::string::npos);
    }
}

TEST_F(CheckpointCommand, LoadReportsItsFiguresAndWhereItLoaded)
{
    EXPECT_TRUE(containsAll(runCommand({"load", mFile}).out, {"into cpu memory, since no GPU", "GB/s", "at the peak"}));
    std::vector<char> const parents(256 * kMiB, 1);
    auto const report = runCommand({"load", mFile, "--memory", "CPU", "--json"}).objects().at(0);
    EXPECT_GT(report.numbers.at("baseline_host_bytes"), kMiB);
    EXPECT_LT(report.numbers.at("peak_host_bytes"), parents.size());
    EXPECT_EQ(report.texts.at("memory"), "cpu");
    EXPECT_EQ(report.numbers.at("bytes"), 12);
    EXPECT_GT(report.numbers.at("gb_per_second"), 0);
    EXPECT_GE(report.numbers.at("peak_host_bytes"), report.numbers.at("baseline_host_bytes"));
    EXPECT_EQ(runCommand({"load", mFile, "--memory", "disk"}).status, 2);
}

TEST_F(CheckpointCommand, ABadFileGetsItsNameAndTheCause)
{
    auto const pointer = mFolder.write("pointer.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    for (auto const* const command : {"inspect", "load"})
    {
        auto const outcome = runCommand({command, pointer});
        EXPECT_EQ(outcome.status, 1);
        EXPECT_TRUE(containsAll(outcome.err, {pointer, "git lfs pull"}));
    }
}

} // namespace
} // namespace tensorhold::test
