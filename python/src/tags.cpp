//! What tensorhold/_tags.py builds on, and `sleep` and `wake`.

#include "tensorhold/memory/tags.h"

#include "bindings.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/sleep.h"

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

std::size_t sleep(std::string const& tag, bool keep)
{
    // Another library's tensors that are only waiting to be dropped need no backup.
    releaseKept(true);
    return sleepTag(tag, keep ? SleepContents::kKEEP : SleepContents::kDROP);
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
    using namespace nb::literals;
    module.def(
        "_open_tag",
        [](std::string const& name, bool isSleepable, std::optional<std::size_t> limit) {
            return detail::openTag(name, {isSleepable, limit});
        },
        nb::arg(), nb::arg(), nb::arg().none());
    module.def("_parse_bytes",
        [](std::string const& text) { return raisingAs(PyExc_ValueError, [&] { return parseByteSize(text); }); });
    module.def("sleep", &sleep, "tag"_a, nb::kw_only(), "keep"_a = true, nb::call_guard<Unlocked>(),
        "Waits for all queued work, and gives the GPU memory of a sleepable tag back to the driver.\n\n"
        "Returns the bytes that it gave back.\n"
        "The contents go to pinned memory, or with `keep=False` become zeros. Until `wake`, Tensorhold's calls on the\n"
        "tag's tensors raise `Error`, and no kernel may touch them. After a failure nothing is lost.");
    module.def(
        "wake", [](std::string const& tag) { wakeTag(tag); }, "tag"_a, nb::call_guard<Unlocked>(),
        "Brings a tag's GPU memory back at the same addresses. After a failure it still sleeps, and has lost nothing.");
}

} // namespace tensorhold::python
