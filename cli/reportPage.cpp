#include "reportPage.h"

#include "json.h"

#include <fmt/format.h>

#include <map>
#include <tuple>

namespace tensorhold::cli
{
namespace
{

constexpr std::string_view kPage =
#include "page.inc"
    ;
constexpr std::string_view kPlaceOfData = "{{data}}";
static_assert(kPage.find(kPlaceOfData) != std::string_view::npos);

//! Adds the events to `data`. Their format is described in page/model.js, which reads them.
void addEvents(detail::TraceHistory const& history, Json& data)
{
    using enum detail::TraceEvent::Kind;
    std::map<std::tuple<std::size_t, std::uint32_t, std::uint16_t>, std::int64_t> numbers;
    Json::array_t kinds;
    Json::array_t reserved;
    Json::array_t failures;
    std::vector<std::int64_t> calls;
    std::vector<std::uint64_t> steps;
    detail::TraceEvent last;
    for (auto const& event : history.events)
    {
        std::int64_t call = 0;
        if (event.kind == kALLOCATE || event.kind == kFREE)
        {
            auto const [entry, isNew] = numbers.try_emplace({event.bytes, event.tag, event.stream}, kinds.size() + 1);
            if (isNew)
            {
                kinds.emplace_back(entry->first);
            }
            call = event.kind == kFREE ? -entry->second : entry->second;
        }
        else if (event.kind == kFAILURE)
        {
            failures.push_back({calls.size(), event.line, event.bytes, event.tag});
        }
        if (event.reservedBytes != last.reservedBytes)
        {
            reserved.push_back({calls.size(), event.reservedBytes});
        }
        if (history.timeProblem.empty())
        {
            steps.push_back(event.microseconds - last.microseconds);
        }
        calls.push_back(call);
        last = event;
    }
    // Without this room, the object would copy these long arrays whenever it grew.
    data.get_ref<Json::object_t&>().reserve(data.size() + 5);
    data["kinds"] = std::move(kinds);
    data["calls"] = calls;
    data["steps"] = steps;
    data["reserved"] = std::move(reserved);
    data["failures"] = std::move(failures);
}

} // namespace

std::string makeReportPage(
    detail::TraceHistory const& history, std::string const& title, std::vector<std::string> const& notes)
{
    Json data;
    data["title"] = title;
    data["notes"] = notes;
    data["tags"] = history.tags;
    for (auto const handle : history.streams)
    {
        data["streams"].push_back(fmt::format("{:#x}", handle));
    }
    addEvents(history, data);

    auto const place = kPage.find(kPlaceOfData);
    std::string page{kPage.substr(0, place)};
    for (char const each : dumpJson(data))
    {
        // Only markup that starts with < can end a script element, or keep it from ending.
        if (each == '<')
        {
            page += "\\u003c";
        }
        else
        {
            page += each;
        }
    }
    page += kPage.substr(place + kPlaceOfData.size());
    return page;
}

} // namespace tensorhold::cli
