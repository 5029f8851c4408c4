#include "io/lineReader.h"

#include "core/fail.h"
#include "io/messages.h"

#include <algorithm>

namespace tensorhold
{

LineReader::LineReader(std::string const& path)
    : mBuffer(kLongestLine)
{
    mFile.reset(gzopen(path.c_str(), "rbe"));
    if (!mFile)
    {
        io::failWithErrno("cannot open it");
    }
    fill();
}

bool LineReader::fill()
{
    if (!mUnread.empty())
    {
        return true;
    }
    auto const count = gzread(mFile.get(), mBuffer.data(), static_cast<unsigned>(mBuffer.size()));
    if (count > 0)
    {
        mUnread = {mBuffer.data(), static_cast<std::size_t>(count)};
        return true;
    }
    int status = Z_OK;
    gzerror(mFile.get(), &status);
    switch (status)
    {
    case Z_OK:
        return false;
    case Z_ERRNO:
        io::failWithErrno("cannot read it");
    case Z_BUF_ERROR:
        fail("the gzip data ends early, so the file was cut short");
    default:
        fail("the gzip data is damaged ({})", zError(status));
    }
}

bool LineReader::append(std::string& text)
{
    ++mLineNumber;
    if (mAfterReturn && fill() && mUnread.front() == '\n')
    {
        mUnread.remove_prefix(1);
    }
    bool found = false;
    while (fill())
    {
        found = true;
        auto const* const end
            = std::find_if(mUnread.begin(), mUnread.end(), [](char c) { return c == '\n' || c == '\r' || c == '\0'; });
        auto const length = static_cast<std::size_t>(end - mUnread.begin());
        if (text.size() + length > kLongestLine)
        {
            fail("the row is longer than {} bytes: a quote is left open, or this is not a log", kLongestLine);
        }
        text += mUnread.substr(0, length);
        mUnread.remove_prefix(length);
        if (!mUnread.empty())
        {
            if (*end == '\0')
            {
                fail("it has a NUL byte, so the file is UTF-16, a workbook or other binary data; save it as CSV in "
                     "UTF-8");
            }
            mAfterReturn = *end == '\r';
            mUnread.remove_prefix(1);
            return true;
        }
    }
    mLineNumber -= found ? 0 : 1;
    return found;
}

} // namespace tensorhold
