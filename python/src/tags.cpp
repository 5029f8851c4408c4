//! What tensorhold/_tags.py builds on.

#include "tensorhold/memory/tags.h"

#include "bindings.h"
#include "tensorhold/core/byteSize.h"

namespace tensorhold::python
{
namespace
{

nb::dict describeUsage(TagUsage const& usage)
{
    nb::dict result;
    result["live_bytes"] = usage.liveBytes;
    result["peak_bytes"] = usage.peakBytes;
    result["reserved_bytes"] = usage.reservedBytes;
    return result;
}

} // namespace

nb::dict describeTags(std::optional<int> device)
{
    nb::dict tags;
    for (auto const& stats : getTagStats(device))
    {
        nb::dict tag;
        tag["gpu"] = describeUsage(stats.gpu);
        tag["cpu"] = describeUsage(stats.cpu);
        tag["pinned"] = describeUsage(stats.pinned);
        tag["managed"] = describeUsage(stats.managed);
        tag["limit"] = stats.limit != TagOptions::kNoLimit ? std::optional{stats.limit} : std::nullopt;
        tag["sleepable"] = stats.isSleepable;
        tag["asleep"] = stats.isAsleep;
        tag["sleeping_bytes"] = stats.sleepingBytes;
        tag["backup_bytes"] = stats.backupBytes;
        // A name from C++ may be any bytes.
        tags[nb::bytes{stats.name.c_str()}.attr("decode")("utf-8", "backslashreplace")] = tag;
    }
    return tags;
}

void bindTags(nb::module_& module)
{
    module.def(
        "_open_tag",
        [](std::string const& name, bool isSleepable, std::optional<std::size_t> limit) {
            return detail::openTag(name, {isSleepable, limit});
        },
        nb::arg(), nb::arg(), nb::arg().none());
    module.def("_parse_bytes",
        [](std::string const& text) { return raisingAs(PyExc_ValueError, [&] { return parseByteSize(text); }); });
}

} // namespace tensorhold::python
