// What `tensorhold report` prints and does to files. tests/browser looks at the page.

#include "cli/command.h"
#include "io/scratchFolder.h"
#include "support/expect.h"

#include <sys/resource.h>

namespace tensorhold::test
{
namespace
{

namespace fs = std::filesystem;

constexpr char const* kRecordedLog = "Thread,Time,Action,Pointer,Size,Stream,Tag,Reserved\n"
                                     "1,13:05:09.1,allocate,0x100,1048576,0x7,\"kv, \"\"paged\"\"\",7340032\n"
                                     "1,13:05:09.2,free,0x100,1048576,0x7,\"kv, \"\"paged\"\"\",7340032\n"
                                     "1,13:05:09.3,free,0x0,0,0x0,,0\n";

class Report : public testing::Test
{
protected:
    void expectFailure(std::string const& log, std::string const& page, std::string_view cause) const
    {
        auto const countFiles = [&] { return std::distance(fs::directory_iterator{mFolder.path()}, {}); };
        auto const files = countFiles();
        auto const outcome = runCommand({"report", log, "-o", page});
        EXPECT_EQ(outcome.status, 1) << cause;
        EXPECT_TRUE(containsAll(outcome.err, {cause}));
        EXPECT_EQ(readFile(mPage), "earlier");
        EXPECT_EQ(readFile(mLog), kRecordedLog);
        EXPECT_EQ(countFiles(), files);
    }

    ScratchFolder const mFolder;
    std::string const mLog = mFolder.write("recorded.csv", kRecordedLog);
    std::string const mPage = mFolder.write("page.html", "earlier");
};

TEST_F(Report, TakesReservedBytesFromTheLog)
{
    auto const outcome = runCommand({"report", mLog, "-o", mPage});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(outcome.out, "Wrote " + mPage + ": peak live 1.00 MiB, peak reserved 7.00 MiB\n");
    EXPECT_TRUE(readFile(mPage).ends_with("</html>\n"));
}

TEST_F(Report, SimulatesTheReservedBytesOfReplayWhateverTheLimit)
{
    auto const log = mFolder.write("rmm.csv", kSampleLog);
    auto const reserved = runCommand({"replay", log, "--json"}).objects().at(0).numbers.at("peak_reserved_bytes");
    setenv("TENSORHOLD_LIMIT", "1MiB", 1);
    auto const outcome = runCommand({"report", log, "-o", mPage});
    unsetenv("TENSORHOLD_LIMIT");
    EXPECT_TRUE(containsAll(outcome.out,
        {"peak live 96.00 MiB", "peak reserved " + std::to_string(static_cast<std::size_t>(reserved) >> 20) + ".00 MiB",
            "simulated", "no Reserved column", "call number", "mid-run"}));
}

TEST_F(Report, ReplacesTheFileBehindALinkAndKeepsItsPermissions)
{
    auto const link = mFolder.path("link.html");
    fs::create_symlink(mPage, link);
    fs::permissions(mPage, fs::perms{0600});
    EXPECT_EQ(runCommand({"report", mLog, "-o", link}).status, 0);
    EXPECT_TRUE(readFile(mPage).starts_with("<!DOCTYPE html>"));
    EXPECT_EQ(fs::status(mPage).permissions(), fs::perms{0600});
}

TEST_F(Report, NeverOverwritesTheTrace)
{
    fs::create_symlink(mLog, mFolder.path("soft"));
    fs::create_hard_link(mLog, mFolder.path("hard"));
    for (auto const* const name : {"recorded.csv", "./recorded.csv", "soft", "hard"})
    {
        expectFailure(mLog, mFolder.path(name), "the trace itself");
    }
}

TEST_F(Report, NeitherItNorReplayRecordsOverALog)
{
    auto const log = mFolder.write("from-rmm.csv", kSampleLog);
    setenv("TENSORHOLD_TRACE", log.c_str(), 1);
    EXPECT_EQ(runCommand({"replay", log}).status, 0);
    EXPECT_EQ(runCommand({"report", log, "-o", mPage}).status, 0);
    unsetenv("TENSORHOLD_TRACE");
    EXPECT_EQ(readFile(log), kSampleLog);
}

TEST_F(Report, ChangesNoFileWhenItFails)
{
    expectFailure(mFolder.path("absent.csv"), mPage, "No such file");
    expectFailure(mPage, mLog, "no header");
    expectFailure(mFolder.write("huge.csv", "1,0,allocate,0x1,18446744073709551615,0\n"), mPage, "line 1: cannot work");
    expectFailure(mLog, mFolder.path(), "regular file");
    expectFailure(mLog, mFolder.path("absent/page.html"), "No such file");

    rlimit before{};
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
    rlimit const small{4096, before.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
    expectFailure(mLog, mPage, "File too large");
    setrlimit(RLIMIT_FSIZE, &before);
}

TEST_F(Report, PrintsNamesAndCellsAsText)
{
    auto const log = mFolder.write("log.csv", "1,\x1B[2J,allocate,0x1,4,0x0,tag,\x1B[3J\n");
    auto const outcome = runCommand({"report", log, "-o", mFolder.path("\x1B[4J")});
    EXPECT_TRUE(containsAll(outcome.out, {"\\x1b[2J", "\\x1b[3J", "\\x1b[4J"}));
    EXPECT_EQ(outcome.out.find('\x1B'), std::string::npos);
    expectFailure(mLog, mFolder.path("\x1B[5J/page.html"), "\\x1b[5J");
}

TEST_F(Report, ReplayReadsTheSameLogWithoutComplaint)
{
    auto const outcome = runCommand({"replay", mLog});
    EXPECT_TRUE(containsAll(outcome.out, {"2 on 1 stream"}));
    EXPECT_EQ(outcome.out.find("skipped"), std::string::npos) << outcome.out;
}

} // namespace
} // namespace tensorhold::test
