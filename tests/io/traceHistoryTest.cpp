#include "io/scratchFolder.h"
#include "support/expect.h"
#include "tensorhold/core/error.h"
#include "tensorhold/io/trace.h"

namespace tensorhold::test
{
namespace
{

using Numbers = std::vector<std::uint64_t>;
using Names = std::vector<std::string>;

std::string const kRecordedHeader = "Thread,Time,Action,Pointer,Size,Stream,Tag,Reserved\n";
std::string const kRecordedRows = "1,00:00:01.000001,allocate failure,0x0,999,0x3,big,0\n"
                                  "1,00:00:01.000002,allocate,0x10,100,0xa,\"kv, \"\"paged\"\" \",2048\n"
                                  "1,00:00:01.000003,allocate,0x20,200,0x0,,4096\n"
                                  "1,00:00:01.000004,free,0x10,100,0x0,other,4096\n"
                                  "1,00:00:01.000005,free,0x0,0,0x5,,1024\n";

detail::TraceHistory readHistory(std::string_view content)
{
    return detail::readTraceHistory(ScratchFolder{}.write("log.csv", content));
}

template <typename Field>
Numbers each(detail::TraceHistory const& history, Field field)
{
    Numbers values;
    for (auto const& event : history.events)
    {
        values.push_back(static_cast<std::uint64_t>(event.*field));
    }
    return values;
}

detail::TraceHistory readTimes(Names const& times)
{
    std::string log = "Time;Action;Pointer;Size;Stream\n";
    for (std::size_t row = 0; row < times.size(); ++row)
    {
        log += times[row] + ";allocate;" + std::to_string(row + 1) + ";1;0\n";
    }
    return readHistory(log);
}

TEST(TraceHistory, TakesAnApostropheOffATagOnlyWhereThePointerHasALeadingZero)
{
    auto const history = readHistory("1,0,allocate,0x10,1,0x0,\"'=1+1\",0\n"
                                     "1,0,allocate,0x20,1,0x0,\"=2\",0\n"
                                     "1,0,allocate failure,0x0,1,0x0,'-3,0\n"
                                     "1,0,allocate,0x030,1,0x0,\"'=4\",0\n"
                                     "1,0,allocate,0X040,1,0x0,'@5,0\n"
                                     "1,0,allocate failure,0x00,1,0x0,'+6,0\n"
                                     "1,0,allocate,0x050,1,0x0,-7,0\n");
    EXPECT_EQ(history.tags, (Names{"", "'=1+1", "=2", "'-3", "=4", "@5", "+6", "-7"}));
}

TEST(TraceHistory, ReadsTheRecordersColumnsWithOrWithoutTheHeader)
{
    for (auto const& log : {kRecordedHeader + kRecordedRows, kRecordedRows, "ed\"\"\",2048\n" + kRecordedRows})
    {
        auto const history = readHistory(log);
        EXPECT_EQ(history.timeProblem + history.reservedProblem, "");
        EXPECT_EQ(history.tags, (Names{"", "big", "kv, \"paged\" "}));
        EXPECT_EQ(history.streams, (Numbers{0xa, 0}));
        EXPECT_EQ(each(history, &detail::TraceEvent::kind), (Numbers{2, 0, 0, 1, 3}));
        EXPECT_EQ(each(history, &detail::TraceEvent::bytes), (Numbers{999, 100, 200, 100, 0}));
        EXPECT_EQ(each(history, &detail::TraceEvent::tag), (Numbers{1, 2, 0, 2, 0}));
        EXPECT_EQ(each(history, &detail::TraceEvent::stream), (Numbers{0, 0, 1, 0, 0}));
        EXPECT_EQ(each(history, &detail::TraceEvent::reservedBytes), (Numbers{0, 2048, 4096, 4096, 1024}));
        EXPECT_EQ(history.events.back().microseconds, 1'000'005U);
        EXPECT_EQ(history.trace.emptyCalls, 0U);
    }
}

TEST(TraceHistory, DoesNotTakeASplitSizeForTheRecordersColumns)
{
    EXPECT_THROW_WITH(readHistory("1,t,allocate,0x1,1,048,576,0x0\n"), Error, "8 cells for 6 columns");
}

TEST(TraceHistory, ReadsASpreadsheetsColumns)
{
    auto const history = readHistory("\xEF\xBB\xBFRESERVED;Size;Action;Pointer;Stream;Tag\r\n"
                                     "33.554.432;4;allocate;1;0; a,b \r\n512.000;4;allocate;2;0\r\n");
    EXPECT_EQ(each(history, &detail::TraceEvent::reservedBytes), (Numbers{33554432, 512000}));
    EXPECT_EQ(history.tags, (Names{"", "a,b"}));
    EXPECT_EQ(history.timeProblem, "the log has no Time column");
}

TEST(TraceHistory, NotesDamageThatAReplayIgnores)
{
    auto const history
        = readHistory(kRecordedHeader + kRecordedRows + "1,00:00:02,allocate failure,0x0,1E+12,0x0,,3.36E+07\n");
    EXPECT_TRUE(containsAll(history.reservedProblem, {"Reserved", "line 7", "3.36E+07", "lost its last digits"}));
    EXPECT_EQ(history.events.back().kind, detail::TraceEvent::Kind::kFAILURE);
    EXPECT_EQ(history.events.back().bytes, 0U);
}

TEST(TraceHistory, FollowsTimeAcrossMidnightAndBetweenThreads)
{
    auto const history
        = readTimes({"23:59:59,5", "0:00:00:000002", "23:59:59.9", "00:00:00.0000039", "13:00:00", "00:00:01"});
    constexpr std::uint64_t kHour = 3'600'000'000;
    EXPECT_EQ(history.timeProblem, "");
    EXPECT_EQ(each(history, &detail::TraceEvent::microseconds),
        (Numbers{
            24 * kHour - 500'000, 24 * kHour + 2, 24 * kHour + 2, 24 * kHour + 3, 37 * kHour, 48 * kHour + 1'000'000}));
}

TEST(TraceHistory, GuessesNoTime)
{
    for (auto const* const time :
        {"", "05:09.1", "0.545", "1:05:09 PM", "24:00:00", "10:60:00", "10:00:01.5x", "#####", "09:59:58"})
    {
        EXPECT_TRUE(containsAll(readTimes({"10:00:00", time, "10:00:02"}).timeProblem, {"line 3", time}));
    }
    EXPECT_EQ(readTimes({"10:00:00", "10:00:00"}).timeProblem, "no time passes in the log");
}

} // namespace
} // namespace tensorhold::test
