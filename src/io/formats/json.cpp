#include "io/formats/json.h"

#include "core/fail.h"

#include <nlohmann/json.hpp>

#include <istream>

namespace tensorhold::io
{
namespace
{

using Json = nlohmann::json;
using Kind = JsonEvent::Kind;

// NOLINTBEGIN(readability-identifier-naming): the parser's names
class Walker final : public Json::json_sax_t
{
public:
    explicit Walker(std::function<void(JsonEvent const&)> const& visit)
        : mVisit{visit}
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

    bool parse_error(std::size_t position, std::string const& /*token*/, Json::exception const& error) override
    {
        // What follows the first of these repeats the file's own bytes.
        std::string_view cause{error.what()};
        cause = cause.substr(0, cause.find("; last read"));
        cause.remove_prefix(cause.find(" - ") != std::string_view::npos ? cause.find(" - ") + 3 : 0);
        fail("it is not valid JSON in UTF-8 at byte {} of that text: {}", position, quote(cause));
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
    std::vector<std::string> mPath;
};

// NOLINTEND(readability-identifier-naming)

} // namespace

void walkJson(
    InputFile const& file, std::size_t begin, std::size_t end, std::function<void(JsonEvent const&)> const& visit)
{
    FileStream buffer{file, begin, end};
    std::istream stream{&buffer};
    Walker walker{visit};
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
