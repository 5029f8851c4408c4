#include "io/formats/json.h"

#include "core/fail.h"

#include <nlohmann/json.hpp>

#include <istream>
#include <utility>
#include <vector>

namespace tensorhold::io
{
namespace
{

using Json = nlohmann::json;
using Kind = JsonEvent::Kind;

//! A range of a file as a stream, so that the parser stops reading at the first fault. Blank space between tokens
//! becomes one space, since the parser keeps it all for its message. A null byte is refused: it would end the text.
class JsonText final : public std::streambuf
{
public:
    JsonText(InputFile const& file, std::size_t begin, std::size_t end) noexcept
        : mFile{file}
        , mNext{begin}
        , mEnd{std::min(end, file.getSize())}
    {
    }

    //! In the file, of the byte that was taken last.
    [[nodiscard]] std::size_t getOffset() const
    {
        return gptr() != eback() ? mOffsets[static_cast<std::size_t>(gptr() - eback()) - 1] : mNext;
    }

private:
    int_type underflow() override
    {
        constexpr std::size_t kChunk = 65536;
        mKept.clear();
        mOffsets.clear();
        while (mKept.empty() && mNext < mEnd)
        {
            for (auto const byte : mFile.readText(mNext, std::min(kChunk, mEnd - mNext)))
            {
                add(byte);
                ++mNext;
            }
        }
        setg(mKept.data(), mKept.data(), mKept.data() + mKept.size());
        return mKept.empty() ? traits_type::eof() : traits_type::to_int_type(mKept.front());
    }

    void add(char byte)
    {
        if (byte == '\0')
        {
            fail("it is not valid JSON in UTF-8 at byte {}, which is null", mNext);
        }
        bool const isBlank = !mIsInString && (byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r');
        if (!(std::exchange(mWasBlank, isBlank) && isBlank))
        {
            mKept.push_back(isBlank ? ' ' : byte);
            mOffsets.push_back(mNext);
        }
        mIsInString = mIsInString != (byte == '"' && !mIsEscaped);
        mIsEscaped = byte == '\\' && !mIsEscaped;
    }

    InputFile const& mFile;
    std::size_t mNext;
    std::size_t mEnd;
    std::string mKept;
    std::vector<std::size_t> mOffsets; //!< Of each byte of mKept.
    bool mIsInString{};
    bool mIsEscaped{};
    bool mWasBlank{};
};

// NOLINTBEGIN(readability-identifier-naming): the parser's names
class Walker final : public Json::json_sax_t
{
public:
    Walker(std::function<void(JsonEvent const&)> const& visit, JsonText const& text)
        : mVisit{visit}
        , mText{text}
    {
    }

    bool null() override
    {
        return emit(Kind::kNULL);
    }

    bool boolean(bool /*value*/) override
    {
        return emit(Kind::kOTHER);
    }

    bool number_integer(std::int64_t /*value*/) override
    {
        return emit(Kind::kOTHER);
    }

    bool number_unsigned(std::uint64_t value) override
    {
        return emit(Kind::kCOUNT, {}, value);
    }

    bool number_float(double /*value*/, std::string const& /*text*/) override
    {
        return emit(Kind::kOTHER);
    }

    bool string(std::string& text) override
    {
        return emit(Kind::kSTRING, text);
    }

    bool binary(Json::binary_t& /*bytes*/) override
    {
        return emit(Kind::kOTHER);
    }

    bool start_object(std::size_t /*count*/) override
    {
        return enter(Kind::kOBJECT);
    }

    bool start_array(std::size_t /*count*/) override
    {
        return enter(Kind::kARRAY);
    }

    bool key(std::string& name) override
    {
        mPath.back() = name;
        return true;
    }

    bool end_object() override
    {
        mPath.pop_back();
        return emit(Kind::kEND);
    }

    bool end_array() override
    {
        return end_object();
    }

    bool parse_error(std::size_t /*position*/, std::string const& /*token*/, Json::exception const& error) override
    {
        // What follows the first of these repeats the file's own bytes.
        std::string_view cause{error.what()};
        cause = cause.substr(0, cause.find("; last read"));
        cause.remove_prefix(cause.find(" - ") != std::string_view::npos ? cause.find(" - ") + 3 : 0);
        fail("it is not valid JSON in UTF-8 at byte {}: {}", mText.getOffset(), quote(cause));
    }

private:
    static constexpr std::size_t kDeepest = 16;

    bool emit(Kind kind, std::string_view text = {}, std::uint64_t count = 0)
    {
        mVisit({kind, mPath, text, count});
        return true;
    }

    bool enter(Kind kind)
    {
        if (mPath.size() == kDeepest)
        {
            fail("its JSON is nested more than {} deep", kDeepest);
        }
        emit(kind);
        mPath.emplace_back();
        return true;
    }

    std::function<void(JsonEvent const&)> const& mVisit;
    JsonText const& mText;
    std::vector<std::string> mPath;
};

// NOLINTEND(readability-identifier-naming)

} // namespace

void walkJson(
    InputFile const& file, std::size_t begin, std::size_t end, std::function<void(JsonEvent const&)> const& visit)
{
    JsonText buffer{file, begin, end};
    std::istream stream{&buffer};
    Walker walker{visit, buffer};
    Json::sax_parse(stream, &walker);
}

std::string toJsonString(std::string const& text)
{
    try
    {
        return Json(text).dump();
    }
    catch (Json::type_error const&)
    {
        fail("{} is not UTF-8", quote(text));
    }
}

} // namespace tensorhold::io
