#pragma once

#include <zlib.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tensorhold
{

//! Reads a plain or gzipped text file in bounded memory. A line ends in LF, CRLF or CR.
//! Errors give the cause alone: the caller adds the file and the line.
class LineReader
{
public:
    static constexpr std::size_t kLongestLine = 65536;

    explicit LineReader(std::string const& path);

    //! Appends the next line, without its ending, to `text`, which may grow to kLongestLine. False at the end.
    bool append(std::string& text);

    //! The line last read or being read, from 1.
    [[nodiscard]] std::size_t lineNumber() const noexcept
    {
        return mLineNumber;
    }

private:
    struct Close
    {
        void operator()(gzFile file) const noexcept
        {
            gzclose(file);
        }
    };

    //! False if no byte is left.
    bool fill();

    std::unique_ptr<gzFile_s, Close> mFile;
    std::vector<char> mBuffer;
    std::string_view mUnread;
    std::size_t mLineNumber{};
    bool mAfterReturn{};
};

} // namespace tensorhold
