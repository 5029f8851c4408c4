#include "io/formats/json.h"

#include "core/fail.h"

#include <nlohmann/json.hpp>

#include <algorithm>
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

    //! Returns the offset in the file of the last byte that the parser took.
    [[nodiscard]] std::size_t getOffset() const
    {
        auto const taken = static_cast<std::size_t>(gptr() - eback());
        auto const skipped = static_cast<std::size_t>(std::ranges::lower_bound(mSkips, taken) - mSkips.begin());
        return taken != 0 ? mBegin + taken - 1 + skipped : mNext;
    }

private:
    int_type underflow() override
    {
        constexpr std::size_t kChunk = 65536;
        for (mChunk.clear(); mChunk.empty() && mNext < mEnd;)
        {
            mBegin = mNext;
            mChunk = mFile.readText(mBegin, std::min(kChunk, mEnd - mBegin));
            mNext += mChunk.size();
            squeeze();
        }
        setg(mChunk.data(), mChunk.data(), mChunk.data() + mChunk.size());
        return mChunk.empty() ? traits_type::eof() : traits_type::to_int_type(mChunk.front());
    }

    void squeeze()
    {
        if (auto const null = mChunk.find('\0'); null != std::string::npos)
        {
            fail("it is not valid JSON in UTF-8 at byte {}, which is null", mBegin + null);
        }
        mSkips.clear();
        // The state is copied to locals, or the compiler would read every member again after each store of a char.
        auto [isInString, isEscaped, wasBlank] = mState;
        auto* const kept = mChunk.data();
        std::size_t count = 0;
        for (auto const byte : mChunk)
        {
            bool const isBlank = (byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r') && !isInString;
            if (std::exchange(wasBlank, isBlank) && isBlank)
            {
                mSkips.push_back(std::size_t{count});
                continue;
            }
            kept[count++] = isBlank ? ' ' : byte;
            isInString = isInString != (byte == '"' && !isEscaped);
            isEscaped = byte == '\\' && !isEscaped;
        }
        mState = {isInString, isEscaped, wasBlank};
        mChunk.resize(count);
    }

    struct State
    {
        bool isInString;
        bool isEscaped;
        bool wasBlank;
    };

    InputFile const& mFile;
    std::size_t mBegin{}; //!< The offset of mChunk in the file.
    std::size_t mNext;
    std::size_t mEnd;
    std::string mChunk;
    //! For each blank that was dropped from mChunk, the number of bytes kept before it.
    std::vector<std::size_t> mSkips;
    State mState{};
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
        // Cut the parser's message at "last read", since the rest repeats the file's own bytes.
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
