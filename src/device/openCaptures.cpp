#include "device/openCaptures.h"

#include "device/capture.h"
#include "device/context.h"

#include <algorithm>
#include <list>
#include <mutex>

namespace tensorhold
{
namespace
{

//! A stream of ours that joins a capture to see when it ends. Watchers are reused, so there are only as many as there
//! were ever captures open at once.
struct Watcher
{
    int device{};
    CUstream stream{};
    CUevent event{};

    [[nodiscard]] bool isBusy() const
    {
        return isCapturing(stream);
    }
};

struct Watchers
{
    std::mutex mutex;
    std::list<Watcher> all;
};

Watchers& watchers()
{
    static auto& instance = *new Watchers;
    return instance;
}

} // namespace

void watchCapture(CUstream stream)
{
    RelaxedCapture const relaxed;
    auto const device = deviceOfStream(stream);
    DeviceGuard const guard{device};
    auto& [mutex, all] = watchers();
    std::scoped_lock const lock{mutex};
    auto const idle
        = std::ranges::find_if(all, [=](auto const& each) { return each.device == device && !each.isBusy(); });
    auto& watcher = idle != all.end() ? *idle : all.emplace_back(Watcher{device});
    if (watcher.stream == nullptr)
    {
        check(driver().streamCreateWithPriority(&watcher.stream, CU_STREAM_NON_BLOCKING, 0), "cuStreamCreate");
    }
    if (watcher.event == nullptr)
    {
        check(driver().eventCreate(&watcher.event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    }
    // A stream that has forked and joined again stays in the capture until it ends.
    for (auto const& [from, to] : {std::pair{stream, watcher.stream}, std::pair{watcher.stream, stream}})
    {
        check(driver().eventRecord(watcher.event, from), "cuEventRecord");
        check(driver().streamWaitEvent(to, watcher.event, CU_EVENT_WAIT_DEFAULT), "cuStreamWaitEvent");
    }
}

bool hasWatchedCapture(int device)
{
    auto& [mutex, all] = watchers();
    std::scoped_lock const lock{mutex};
    return std::ranges::any_of(all, [=](Watcher const& each) { return each.device == device && each.isBusy(); });
}

} // namespace tensorhold
