#include "tensorhold/io/trace.h"

#include "core/fail.h"
#include "io/lineReader.h"
#include "io/messages.h"
#include "io/traceBuilder.h"
#include "io/traceCells.h"
#include "io/traceHistory.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

namespace tensorhold
{
namespace
{

constexpr std::string_view kHeader = "Thread,Time,Action,Pointer,Size,Stream";
constexpr std::string_view kDelimiters = ",;\t|";
constexpr std::size_t kMostTitleLines = 1000;

enum Column : std::size_t
{
    kACTION,
    kPOINTER,
    kSIZE,
    kSTREAM,
    // The columns from here on are optional. A replay reads none of them, so damage to them does not affect it.
    kTIME,
    kTAG,
    kRESERVED
};

constexpr std::array<std::string_view, 7> kColumnNames{
    "action", "pointer", "size", "stream", "time", "tag", "reserved"};
constexpr std::size_t kRequiredColumns = kTIME;
constexpr auto kAbsent = std::string_view::npos;

//! Where a row has the columns that matter.
struct Layout
{
    char delimiter;
    std::size_t width;
    std::array<std::size_t, kColumnNames.size()> columns;
};

class TraceParser
{
public:
    //! Gives each row to `history` too, unless that is null.
    TraceParser(std::string const& path, HistoryBuilder* history)
        : mLines{path}
        , mHistory{history}
    {
    }

    void readRows()
    {
        while (mLines.append(mRow))
        {
            // A comment needs its space, since a spreadsheet's #N/A or ##### may start a row of data.
            bool const isComment = mRow.starts_with("# ") || mRow == "#";
            if ((mLayout || findLayout()) && !isComment)
            {
                readRow(*mLayout);
            }
            mRow.clear();
        }
    }

    [[nodiscard]] std::size_t lineNumber() const noexcept
    {
        return mLines.lineNumber();
    }

    [[nodiscard]] Trace finish() &&
    {
        if (mFirstLine.empty())
        {
            fail("the file is empty");
        }
        if (!mLayout)
        {
            failWithoutHeader();
        }
        return std::move(mBuilder).finish();
    }

private:
    [[noreturn]] void failWithoutHeader() const
    {
        fail("found no header such as {}, and no row of that form; the text starts on line {} with {}", kHeader,
            mFirstLineNumber, excerpt(mFirstLine));
    }

    //! Returns whether the row is data. What comes before the header, or before the first row of data, is a title.
    bool findLayout()
    {
        if (mFirstLine.empty())
        {
            mFirstLine = mRow;
            mFirstLineNumber = lineNumber();
        }
        if (lineNumber() > kMostTitleLines)
        {
            failWithoutHeader();
        }
        for (char const delimiter : kDelimiters)
        {
            if (!splitCells(mRow, delimiter, mCells))
            {
                continue;
            }
            if (readHeader(delimiter))
            {
                return false;
            }
            // The tail of a log has no header. Its columns are RMM's six or our recorder's eight.
            auto const isHandle = [&](std::size_t index) { return isWord(mCells[index].substr(0, 2), "0x"); };
            if (mCells.size() > 3
                && (isWord(mCells[2], "allocate failure")
                    || ((isWord(mCells[2], "allocate") || isWord(mCells[2], "free")) && isHandle(3))))
            {
                // RMM's row has eight cells too if its size is an unquoted 1,048,576, but then cell 5 is no stream.
                mLayout = mCells.size() == 8 && isHandle(5) ? Layout{delimiter, 8, {2, 3, 4, 5, 1, 6, 7}}
                                                            : Layout{delimiter, 6, {2, 3, 4, 5, 1, kAbsent, kAbsent}};
                return true;
            }
        }
        return false;
    }

    //! Returns whether the cells are a header, which a row is if it names two of the required columns.
    bool readHeader(char delimiter)
    {
        Layout layout{delimiter, mCells.size(), {}};
        layout.columns.fill(kAbsent);
        std::array<std::size_t, kColumnNames.size()> counts{};
        for (std::size_t index = 0; index < mCells.size(); ++index)
        {
            for (std::size_t column = 0; column < kColumnNames.size(); ++column)
            {
                if (isWord(mCells[index], kColumnNames[column]))
                {
                    layout.columns[column] = std::min(layout.columns[column], index);
                    ++counts[column];
                }
            }
        }
        if (std::count_if(
                counts.begin(), counts.begin() + kRequiredColumns, [](std::size_t count) { return count > 0; })
            < 2)
        {
            return false;
        }
        for (std::size_t column = 0; column < kRequiredColumns; ++column)
        {
            if (counts[column] != 1)
            {
                fail("the header {} has {} {} column; a log has one each of Action, Pointer, Size and Stream",
                    excerpt(mRow), counts[column] == 0 ? "no" : "more than one", kColumnNames[column]);
            }
        }
        mLayout = layout;
        return true;
    }

    [[nodiscard]] std::string_view cellIn(Layout const& layout, Column column) const noexcept
    {
        auto const index = layout.columns[column];
        return index < mCells.size() ? mCells[index] : std::string_view{};
    }

    [[nodiscard]] std::string_view filledCellIn(Layout const& layout, Column column) const
    {
        auto const cell = cellIn(layout, column);
        if (cell.empty())
        {
            fail("the row {} has no {}; if the log was cut short here, delete the row", excerpt(mRow),
                kColumnNames[column]);
        }
        return cell;
    }

    void readRow(Layout const layout)
    {
        auto const line = lineNumber();
        while (!splitCells(mRow, layout.delimiter, mCells))
        {
            mRow += '\n';
            if (mRow.size() > LineReader::kLongestLine / 2 || !mLines.append(mRow))
            {
                fail("a quote on line {} is never closed: {}", line, excerpt(mRow));
            }
        }
        if (mCells.empty())
        {
            return;
        }
        auto const action = cellIn(layout, kACTION);
        bool const isFree = isWord(action, "free");
        bool const isAllocation = isWord(action, "allocate");
        if (!isFree && !isAllocation && readHeader(layout.delimiter))
        {
            return;
        }
        if (mCells.size() > layout.width)
        {
            fail("the row {} has {} cells for {} columns: a value may have an unquoted {:?} in it", excerpt(mRow),
                mCells.size(), layout.width, layout.delimiter);
        }
        if (!isFree && !isAllocation)
        {
            if (!isWord(filledCellIn(layout, kACTION), "allocate failure"))
            {
                fail("the action {} is none of allocate, free and allocate failure", excerpt(action));
            }
            mBuilder.failToAllocate();
            addToHistory(layout, line, 0);
            return;
        }
        TraceBuilder::Row const row{line, parseHandle(filledCellIn(layout, kPOINTER), "pointer"),
            mSizes.parse(filledCellIn(layout, kSIZE)), parseHandle(filledCellIn(layout, kSTREAM), "stream")};
        bool const onlyMarksReserved
            = isFree && row.pointer == 0 && row.bytes == 0 && layout.columns[kRESERVED] != kAbsent;
        if (!onlyMarksReserved)
        {
            if (isFree)
            {
                mBuilder.free(row);
            }
            else
            {
                mBuilder.allocate(row);
            }
        }
        addToHistory(layout, line, row.stream);
    }

    void addToHistory(Layout const& layout, std::size_t line, std::uint64_t stream)
    {
        if (mHistory == nullptr)
        {
            return;
        }
        auto const ifPresent = [&](Column column)
        { return layout.columns[column] == kAbsent ? std::nullopt : std::optional{cellIn(layout, column)}; };
        auto tag = layout.columns[kTAG] == kAbsent ? "" : readName(mRow, layout.delimiter, layout.columns[kTAG]);
        // The recorder gives the pointer a leading zero where it has added apostrophes to the tag.
        if (auto const pointer = cellIn(layout, kPOINTER);
            tag.starts_with('\'') && pointer.size() > 3 && isWord(pointer.substr(0, 3), "0x0"))
        {
            tag.erase(0, 1);
            for (auto at = tag.find(";'"); at != std::string::npos; at = tag.find(";'", at + 1))
            {
                tag.erase(at + 1, 1);
            }
        }
        mHistory->add(
            {line, stream, cellIn(layout, kSIZE), tag, ifPresent(kTIME), ifPresent(kRESERVED)}, mBuilder.soFar());
    }

    LineReader mLines;
    std::string mRow;
    std::vector<std::string_view> mCells; //!< Views of mRow.
    std::string mFirstLine;               //!< The first line that is not empty.
    std::size_t mFirstLineNumber{};
    std::optional<Layout> mLayout;
    SizeParser mSizes;
    TraceBuilder mBuilder;
    HistoryBuilder* mHistory;
};

Trace parseTrace(std::string const& path, HistoryBuilder* history)
{
    return io::namingFile(path,
        [&]
        {
            TraceParser parser{path, history};
            try
            {
                parser.readRows();
            }
            catch (Error const& error)
            {
                fail("line {}: {}", parser.lineNumber(), error.what());
            }
            return std::move(parser).finish();
        });
}

} // namespace

Trace readTrace(std::string const& path)
{
    return parseTrace(path, nullptr);
}

detail::TraceHistory detail::readTraceHistory(std::string const& path)
{
    HistoryBuilder history;
    auto trace = parseTrace(path, &history);
    return std::move(history).finish(std::move(trace));
}

} // namespace tensorhold
