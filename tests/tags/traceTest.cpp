#include "tensorhold/io/trace.h"
#include "io/scratchFolder.h"
#include "tags/fixtures.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

namespace tensorhold::test
{
namespace
{

//! The action, and the cells from the size on, but for the stream.
std::vector<std::string> readRows(std::string const& path)
{
    std::vector<std::string> rows;
    std::ifstream file{path};
    for (std::string line; std::getline(file, line);)
    {
        std::istringstream cells{line};
        std::array<std::string, 7> cell;
        for (auto& each : cell)
        {
            std::getline(cells, each, &each != &cell.back() ? ',' : '\n');
        }
        rows.push_back(cell[2] + ' ' + cell[4] + ' ' + cell[6]);
    }
    return rows;
}

class Recording : public testing::Test
{
protected:
    Recording()
    {
        DevicePool::forDevice(0).trim();
    }

    ScratchFolder mFolder;
    std::string const mPath = mFolder.path("trace.csv");
};

TEST_F(Recording, HasTagsAndReservedBytesFromTheLiveBlocksOn)
{
    std::string const tag = "kv, \"paged\"";
    DevicePool pool{{.limit = 4 * kMiB}};
    auto const early = take(pool, 100);
    EXPECT_EQ(startTrace(mPath), mPath);
    auto const tagged = takeUnder(tag, kSleepable, pool, 2 * kMiB);
    EXPECT_THROW(static_cast<void>(pool.allocate(kMiB + 1)), OutOfMemory);
    EXPECT_THROW(static_cast<void>(pool.allocate(kMiB + 1)), OutOfMemory); // A retry has no row.
    sleepTag(tag);
    wakeTag(tag);
    freeAll(pool, {tagged, early});
    pool.free(pool.allocate(100)); // A hit.
    pool.trim();
    stopTrace();
    pool.free(pool.allocate(100));
    trimPinned();

    std::string const cell = R"("kv, ""paged""")";
    EXPECT_EQ(readRows(mPath),
        (std::vector<std::string>{"Action Size Tag,Reserved", "allocate 100 ,2097152",
            "allocate 2097152 " + cell + ",4194304", "allocate failure 1048577 ,4194304",
            "free 2097152 " + cell + ",4194304", "free 0 ,2097152", "allocate 2097152 " + cell + ",4194304",
            "free 2097152 " + cell + ",4194304", "free 100 ,4194304", "allocate 100 ,4194304", "free 100 ,4194304",
            "free 0 ,0"}));
    auto const trace = readTrace(mPath);
    EXPECT_EQ(trace.peakLiveBytes, 2 * kMiB + 100);
    EXPECT_EQ(trace.unknownFrees + trace.closingFrees.size(), 0);
}

TEST_F(Recording, OfBusyThreadsAndShortLivedPoolsReadsBackWhole)
{
    DevicePool pool;
    std::vector<std::jthread> threads;
    for (int index = 0; index < 3; ++index)
    {
        threads.emplace_back(
            [&pool](std::stop_token const& stop)
            {
                CudaStream const stream;
                for (std::size_t bytes = 1; !stop.stop_requested(); bytes = bytes * 31 % 5000 + 1)
                {
                    pool.free(pool.allocate(bytes, stream), stream);
                }
            });
    }
    startTrace(mPath);
    for (int round = 0; round < 20; ++round)
    {
        DevicePool shortLived;
        static_cast<void>(take(shortLived, kLarge));
        GrowableTensor{bytesShape(1), bytesShape(kLarge), DataType::kUINT8, shortLived}.resize(kLarge);
    }
    stopTrace();
    auto const trace = readTrace(mPath);
    EXPECT_EQ(trace.unknownFrees, 0);
    EXPECT_GE(trace.calls.size(), 20 * 6);
    EXPECT_LT(trace.peakLiveBytes, 2 * kLarge + kMiB);
}

TEST_F(Recording, LeavesAnotherRecordersFileAlone)
{
    std::ofstream{mPath} << "theirs";
    auto const theirs = open(mPath.c_str(), O_RDONLY | O_CLOEXEC);
    ASSERT_EQ(flock(theirs, LOCK_EX), 0);
    EXPECT_EQ(startTrace(mPath), mPath + '.' + std::to_string(getpid()));
    EXPECT_THROW_WITH(startTrace(mPath), Error, "stop it first");
    stopTrace();
    close(theirs);
    EXPECT_EQ(std::filesystem::file_size(mPath), 6);
}

TEST_F(Recording, AForkedChildDoesNotKeepTheFileFromTheNextRecording)
{
    startTrace(mPath);
    auto const child = fork();
    if (child == 0)
    {
        pause();
        _exit(0);
    }
    stopTrace();
    EXPECT_EQ(startTrace(mPath), mPath);
    stopTrace();
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
}

TEST_F(Recording, KeepsTagsAsTextForSpreadsheetsAndReadsThemBack)
{
    std::vector<std::pair<std::string, std::string>> const cellOfTag{{"=1+1", R"("'=1+1")"}, {"+1", R"("'+1")"},
        {"-A1", R"("'-A1")"}, {"@SUM(1,2)", R"x("'@SUM(1,2)")x"}, {"  =1", R"("'  =1")"}, {"\u00A0=1", "\"'\u00A0=1\""},
        {"\uFF1D1", "\"'\uFF1D1\""}, {R"(="a")", R"("'=""a""")"}, {"'=1+1", R"("'=1+1")"}, {"'", R"("'")"},
        {"a;=1;'b", R"("'a;'=1;''b")"}, {"a;'b", R"("a;'b")"}, {" a; b", R"(" a; b")"}, {"a-b", "a-b"}};
    DevicePool pool;
    startTrace(mPath);
    for (auto const& [tag, cell] : cellOfTag)
    {
        pool.free(takeUnder(tag, {}, pool, 1).data);
    }
    stopTrace();

    auto const rows = readRows(mPath);
    std::vector<std::string> tags{""};
    for (auto const& [tag, cell] : cellOfTag)
    {
        EXPECT_EQ(std::ranges::count(rows, "allocate 1 " + cell + ",2097152"), cell == R"("'=1+1")" ? 2 : 1) << tag;
        tags.push_back(tag);
    }
    EXPECT_EQ(detail::readTraceHistory(mPath).tags, tags);
}

TEST_F(Recording, SaysWhyItCannotWrite)
{
    EXPECT_THROW_WITH(startTrace(mPath + "/no/folder"), Error, "/no/folder", "No such file");
    EXPECT_THROW_WITH(startTrace("/dev/full"), Error, "/dev/full", "No space left");
    stopTrace();
}

TEST(RecordingDeathTest, FollowsTheVariableToTheLastStaticBuffer)
{
    auto const path = testing::TempDir() + "recordedToTheEnd.csv";
    auto const run = [&]
    {
        static std::unique_ptr<DevicePool> pool;
        setenv("TENSORHOLD_TRACE", path.c_str(), 1);
        pool = std::make_unique<DevicePool>(PoolOptions{.pages = PageKind::kHOST});
        static_cast<void>(take(*pool, 5));
        std::exit(0);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
    EXPECT_EQ(readRows(path),
        (std::vector<std::string>{"Action Size Tag,Reserved", "allocate 5 ,2097152", "free 5 ,2097152", "free 0 ,0"}));
    std::filesystem::remove(path);
}

TEST(ProfilerDeathTest, SeesTheSlowPathsAndNoHit)
{
    auto const run = []
    {
        auto const tool = std::filesystem::read_symlink("/proc/self/exe").replace_filename("librangePrinter.so");
        setenv("NVTX_INJECTION64_PATH", tool.c_str(), 1);
        DevicePool pool;
        pool.free(takeUnder("tag", kSleepable, pool, 1).data);
        static_cast<void>(takeUnder("tag", {}, pool, 1));
        sleepTag("tag");
        wakeTag("tag");
        pool.trim();
    };
    EXPECT_EXIT((run(), std::exit(0)), testing::ExitedWithCode(0),
        R"(^\[pool miss\[map pages]]\[sleep\[wait for memory]\[pin]]\[wake]\[trim]$)");
}

} // namespace
} // namespace tensorhold::test
