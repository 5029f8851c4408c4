#include "tensorhold/io/trace.h"

#include "io/scratchFolder.h"
#include "support/expect.h"
#include "tensorhold/core/error.h"

#include <zlib.h>

#include <tuple>
#include <utility>

namespace tensorhold::test
{
namespace
{

using namespace std::string_literals;
using Calls = std::vector<TraceCall>;
using Lines = std::vector<std::size_t>;

std::string const kHeader = "Thread,Time,Action,Pointer,Size,Stream\n";
std::string const kRows = "7,10:00:00.000001,allocate,0x7f00,1048576,0x0\n"
                          "7,10:00:00.000002,allocate,0x8e00,256,0x55e0\n"
                          "8,10:00:00.000003,free,0x7f00,1048576,0x55e0\n"
                          "7,10:00:00.000004,allocate,0x9000,4,0x0\n";
Calls const kCalls{{1048576, 0, 0, false}, {256, 1, 1, false}, {1048576, 0, 1, true}, {4, 0, 0, false}};

std::string replaced(std::string text, std::string_view from, std::string_view to)
{
    for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    {
        text.replace(at, from.size(), to);
    }
    return text;
}

Trace read(std::string_view content)
{
    return readTrace(ScratchFolder{}.write("log.csv", content));
}

std::string gzipped(std::string_view content)
{
    ScratchFolder const folder;
    auto* const file = gzopen(folder.path("log.gz").c_str(), "wb");
    gzwrite(file, content.data(), static_cast<unsigned>(content.size()));
    gzclose(file);
    return readFile(folder.path("log.gz"));
}

//! The last of `sizes`, which stand in rows of their own.
std::size_t readSize(std::vector<std::string> const& sizes)
{
    std::string log = "Action;Pointer;Size;Stream\n";
    for (std::size_t row = 0; row < sizes.size(); ++row)
    {
        log += "allocate;" + std::to_string(row + 1) + ';' + sizes[row] + ";0\n";
    }
    return read(log).calls.back().bytes;
}

TEST(Trace, NumbersBlocksAndStreamsDensely)
{
    auto const trace = read(kHeader + kRows);
    EXPECT_EQ(trace.calls, kCalls);
    EXPECT_EQ(trace.lines, (Lines{2, 3, 4, 5}));
    EXPECT_EQ(trace.closingFrees, (Calls{{4, 0, 0, true}, {256, 1, 1, true}}));
    EXPECT_EQ(trace.slotCount, 2U);
    EXPECT_EQ(trace.streamCount, 2U);
    EXPECT_EQ(trace.peakLiveBytes, 1048576U + 256);
    EXPECT_EQ(trace.unknownFrees + trace.failedAllocations + trace.emptyCalls, 0U);
}

TEST(Trace, ReadsTheShippedTraces)
{
    auto const summary = [](std::string const& name)
    {
        auto const trace = readTrace("traces/" + name + ".csv.gz");
        return Lines{trace.calls.size(), trace.streamCount, trace.peakLiveBytes, trace.unknownFrees};
    };
    EXPECT_EQ(summary("llm-generate"), (Lines{240700, 1, 10568343196, 0}));
    EXPECT_EQ(summary("llm-finetune"), (Lines{135615, 1, 20763109100, 0}));
    EXPECT_EQ(summary("moe-finetune"), (Lines{150587, 1, 21161797420, 0}));
    EXPECT_EQ(summary("vision-streams"), (Lines{80516, 5, 3530396043, 0}));
}

TEST(Trace, GivesTheSameCallsHoweverTheFileWasSaved)
{
    auto const log = kHeader + kRows;
    auto const quoted = '"' + replaced(replaced(log, ",", "\",\""), "\n", "\"\n\"") + '"';
    std::vector<std::pair<char const*, std::string>> const forms{
        {"gzip", gzipped(log)},
        {"joined gzip files", gzipped(kHeader) + gzipped(kRows)},
        {"byte order mark", "\xEF\xBB\xBF" + log},
        {"CRLF", replaced(log, "\n", "\r\n")},
        {"CR", replaced(log, "\n", "\r")},
        {"no last line ending", log.substr(0, log.size() - 1)},
        {"DOS end mark", log + "\x1A"},
        {"semicolons", "sep=;\n" + replaced(replaced(log, ",", ";"), ".", ",")},
        {"tabs", replaced(log, ",", "\t")},
        {"padding", replaced(log, ",", " , ")},
        {"quotes", quoted},
        {"title rows", "\"Run 3, \"\"large\"\"\",,,,,\nSize,12\n\n" + log},
        {"blank rows", replaced(log, "\n", "\n\n,,,,,\n")},
        {"comments", replaced(log, "\n", "\n# a 5\" note,\"open\n")},
        {"empty columns", ',' + replaced(log, "\n", ",,\n,")},
        {"repeated header", kHeader + replaced(kRows, "\n", "\n\xEF\xBB\xBF" + kHeader)},
        {"no header", kRows},
        {"no header and half a row", "ate,0x6000,12,0x0\n" + kRows},
        {"mangled times", replaced(log, "10:00:00.00000", "12/30/1899 00:00.")},
        {"spreadsheet errors for threads", replaced(log, "7,10", "#N/A,10")},
        {"capitals", replaced(replaced(replaced(log, "free", "FREE"), "Size", "SIZE"), "0x7f", "0X7F")},
        {"bare streams", replaced(replaced(log, "0x55e0", "55e0"), "0x0\n", "(nil)\n")},
        {"other columns",
            "Stream,Note,Size,Pointer,Action,Tag\n0,\"a, \"\"b\"\"\nc\",1048576,0x7f00,allocate,x\n"
            "55e0,,256,0x8e00,allocate\n0x55e0,5\" disk,1048576,0x7f00,free,\n0x0,,4,0x9000,allocate,y\n"},
    };
    for (auto const& form : forms)
    {
        SCOPED_TRACE(form.first);
        EXPECT_NO_THROW(EXPECT_EQ(read(form.second).calls, kCalls));
    }
}

TEST(Trace, CountsLinesAsAnEditorDoes)
{
    EXPECT_EQ(read(replaced("Title\n\n" + kHeader + "\n" + kRows, "\n", "\r\n")).lines, (Lines{5, 6, 7, 8}));
    // A CRLF falls across the reader's buffers.
    auto const title = std::string(65535, 'x') + "\r\n";
    EXPECT_EQ(read(title + kHeader + kRows).lines, (Lines{3, 4, 5, 6}));
}

TEST(Trace, CountsTheRowsThatItCannotReplay)
{
    auto const trace = read(kHeader
        + "1,t,free,0x100,64,0x9\n1,t,free,0x7f00,64,0x9\n"
          "1,t,allocate failure,(nil),999,0\n1,t,allocate,0x0,999,0\n1,t,allocate failure,0x0,5,0\n"
          "1,t,allocate,(nil),0,0\n1,t,free,(nil),0,0\n1,t,allocate,0x300,0,0\n1,t,free,0x300,0,0\n"
        + kRows);
    EXPECT_EQ(trace.calls, kCalls);
    EXPECT_EQ(trace.unknownFrees, 2U);
    EXPECT_EQ(trace.failedAllocations, 3U);
    EXPECT_EQ(trace.emptyCalls, 4U);
}

TEST(Trace, TakesAFreeOfNoBytesForTheWholeBlock)
{
    EXPECT_EQ(read(kHeader + replaced(kRows, "free,0x7f00,1048576", "free,0x7f00,0")).calls, kCalls);
}

TEST(Trace, ReadsASizeWhereverItIsCertain)
{
    for (auto const* const size : {"1048576", "001048576", "1048576.0", "1048576,00", "1048576.000", "1,048,576",
             "1.048.576", "1 048 576", "1'048'576", "1,048,576.00", "1.048.576,00", "1.048576E+06", "1,048576e6",
             "1.04857600E+06", "1\u00A0048\u00A0576", "1\u202F048\u202F576"})
    {
        EXPECT_EQ(readSize({size}), 1048576U) << size;
    }
    EXPECT_EQ(readSize({"4.096"}), 4096U);
    EXPECT_EQ(readSize({"4,096", "512,000"}), 512000U);
    EXPECT_EQ(readSize({"4,096.000", "512.000"}), 512U);
    EXPECT_EQ(readSize({"18446744073709551615"}), SIZE_MAX);
}

TEST(Trace, GuessesNoSize)
{
    EXPECT_THROW_WITH(readSize({"4", "5.25E+08"}), Error, "line 3", "\"5.25E+08\"", "lost its last digits");
    EXPECT_THROW_WITH(readSize({"512.000"}), Error, "line 2", "could be 512 or 512000");
    EXPECT_THROW_WITH(readSize({"18446744073709551616"}), Error, "line 2", "above the largest");
    EXPECT_THROW_WITH(readSize({"18446744073709551615", "1"}), Error, "line 3", "do not fit in 64 bits");
    for (auto const* const size : {"-4", "1.5", "0.125", "12,34", "10,48,576", "1_048_576", "1,024,", "1.024,048",
             "4 KiB", "0x100", "#####", "1.55E+01", "1E-3", "E", "."})
    {
        EXPECT_THROW_WITH(readSize({size}), Error, "line 2", size, "not a whole number");
    }
}

TEST(Trace, NamesTheLineTheValueAndTheCause)
{
    auto const readRow = [](std::string const& row) { return read(kHeader + kRows + row); };
    EXPECT_THROW_WITH(readRow("1,t,resize,0x1,4,0"), Error, "log.csv", "line 6", "\"resize\"", "action");
    EXPECT_THROW_WITH(readRow("1,t,free,1.4E+14,4,0"), Error, "line 6", "pointer \"1.4E+14\"", "spreadsheet");
    EXPECT_THROW_WITH(readRow("1,t,free,0x10000000000000000,4,0"), Error, "line 6", "64 bits");
    EXPECT_THROW_WITH(readRow("1,t,free,0x1,4,5.50E+01"), Error, "line 6", "stream \"5.50E+01\"");
    EXPECT_THROW_WITH(readRow("1,t,allocate,0x1,4,096,0"), Error, "line 6", "7 cells for 6 columns");
    EXPECT_THROW_WITH(readRow("1,t,allocate,0x1,40"), Error, "line 6", "no stream", "cut short");
    EXPECT_THROW_WITH(readRow("1,t,allocate,0x1,,0"), Error, "line 6", "no size");
    EXPECT_THROW_WITH(readRow("1,\"t,allocate,0x1,4,0\n\n"), Error, "line 6", "never closed");
    EXPECT_THROW_WITH(readRow("1,t,allocate,0x8e00,4,0"), Error, "line 6", "0x8e00", "from line 3 is live");
    EXPECT_THROW_WITH(readRow("1,t,free,0x8e00,255,0"), Error, "line 6", "255 bytes", "line 3 allocated 256");
    EXPECT_THROW_WITH(readRow("1,t,\x1B[2J\xFF,0x1,4,0"), Error, "line 6", "\"\\x1b[2J\\xff\"");
}

TEST(Trace, SaysWhatIsWrongWithAHeader)
{
    EXPECT_THROW_WITH(read("\nAction,Pointer,Bytes,Stream\n"), Error, "line 2", "no size column");
    EXPECT_THROW_WITH(read("Action,Pointer,Size,Size,Stream\n"), Error, "line 1", "more than one size column");
    EXPECT_THROW_WITH(read("\nname,age\nAda,36\n"), Error, "no header", "line 2", "\"name,age\"");
    EXPECT_THROW_WITH(read(kHeader), Error, "allocates nothing");
}

TEST(Trace, SaysWhyAFileIsNoLog)
{
    ScratchFolder const folder;
    EXPECT_THROW_WITH(std::ignore = readTrace(folder.path("absent.csv")), Error, "absent.csv", "No such file");
    EXPECT_THROW_WITH(std::ignore = readTrace(folder.path()), Error, "Is a directory");
    EXPECT_THROW_WITH(read(""), Error, "is empty");
    EXPECT_THROW_WITH(read("\xFF\xFET\0h\0r\0"s), Error, "line 1", "UTF-16", "save it as CSV");
    EXPECT_THROW_WITH(std::ignore = readTrace("/dev/zero"), Error, "line 1", "binary");
    EXPECT_THROW_WITH(read(kHeader + std::string(1 << 20, 'x')), Error, "line 2", "longer than 65536 bytes");
    EXPECT_THROW_WITH(read(replaced(std::string(5000, 'y'), "y", "y\n")), Error, "line 1001", "no header");
}

TEST(Trace, RejectsGzipDataCutAnywhereOrDamaged)
{
    auto data = gzipped(kHeader + kRows);
    for (std::size_t length = 2; length < data.size(); ++length)
    {
        EXPECT_THROW_WITH(read(data.substr(0, length)), Error, "cut short") << length;
    }
    data[data.size() - 6] ^= 1; // In the checksum.
    EXPECT_THROW_WITH(read(data), Error, "gzip data is damaged");
}

TEST(Trace, RejectsMoreStreamsThanItCanNumber)
{
    auto log = kHeader;
    for (int row = 1; row <= 65537; ++row)
    {
        log += replaced(",,allocate,N,1,N\n", "N", std::to_string(row));
    }
    EXPECT_THROW_WITH(read(log), Error, "line 65538", "more than 65536 streams");
}

} // namespace
} // namespace tensorhold::test
