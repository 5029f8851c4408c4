//! What tensorhold/_sleep.py builds on.

#include "tensorhold/memory/sleep.h"

#include "bindings.h"

namespace tensorhold::python
{
namespace
{

std::size_t putToSleep(std::string const& tag, bool keep, nb::handle progress)
{
    Unlocked const unlocked;
    // Another library's tensors that are only waiting to be dropped need no backup.
    releaseKept(true);
    return sleepTag(tag, keep ? SleepContents::kKEEP : SleepContents::kDROP, reportingTo(progress));
}

void wakeUp(std::string const& tag, nb::handle stream, nb::handle progress)
{
    auto const queue = stream.is_none() ? std::nullopt : std::optional{parseQueue(stream, common::getDevice())};
    Unlocked const unlocked;
    if (queue)
    {
        wakeTag(tag, queue->stream, reportingTo(progress));
    }
    else
    {
        wakeTag(tag, reportingTo(progress));
    }
}

void swapTwo(std::string const& toSleep, std::string const& toWake, nb::handle progress)
{
    Unlocked const unlocked;
    releaseKept(true);
    swapTags(toSleep, toWake, reportingTo(progress));
}

} // namespace

void bindSleep(nb::module_& module)
{
    module.def("_sleep", &putToSleep);
    module.def("_wake", &wakeUp, nb::arg(), nb::arg().none(), nb::arg());
    module.def("_swap", &swapTwo);
}

} // namespace tensorhold::python
