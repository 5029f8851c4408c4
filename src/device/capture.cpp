#include "device/capture.h"

#include "device/openCaptures.h"
#include "device/steadyCaptures.h"

#include <map>
#include <mutex>

namespace tensorhold
{
namespace
{

using GraphOwner = std::shared_ptr<GraphLifetime>;

std::atomic<std::uint64_t> gGoneCount{0};

} // namespace

RelaxedCapture::RelaxedCapture()
{
    check(driver().threadExchangeStreamCaptureMode(&mMode), "cuThreadExchangeStreamCaptureMode");
}

RelaxedCapture::~RelaxedCapture()
{
    detail::logFailure(
        [this] { check(driver().threadExchangeStreamCaptureMode(&mMode), "cuThreadExchangeStreamCaptureMode"); });
}

std::shared_ptr<GraphLifetime const> GraphLifetime::of(CUstream stream)
{
    if (isLegacyStream(stream))
    {
        return nullptr;
    }
    SteadyCaptures const steady;
    if (steady.forbidsStream(stream))
    {
        return nullptr;
    }
    CUstreamCaptureStatus status{};
    cuuint64_t id{};
    CUgraph graph{};
    check(driver().streamGetCaptureInfo(stream, &status, &id, &graph, nullptr, nullptr, nullptr),
        "cuStreamGetCaptureInfo");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    {
        return nullptr;
    }

    static auto& mutex = *new std::mutex;
    static auto& captures = *new std::map<cuuint64_t, GraphOwner>;
    std::scoped_lock const lock{mutex};
    if (auto const known = captures.find(id); known != captures.end())
    {
        return known->second;
    }
    std::erase_if(captures, [](auto const& entry) { return entry.second->isGone(); });

    watchCapture(stream);
    auto lifetime = std::make_shared<GraphLifetime>();
    auto owner = std::make_unique<GraphOwner>(lifetime);
    CUuserObject object{};
    check(driver().userObjectCreate(&object, owner.get(), onGone, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "cuUserObjectCreate");
    static_cast<void>(owner.release()); // onGone deletes it.
    if (auto const result = driver().graphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
        result != CUDA_SUCCESS)
    {
        driver().userObjectRelease(object, 1);
        throwDriverError(result, "cuGraphRetainUserObject");
    }
    return captures.emplace(id, std::move(lifetime)).first->second;
}

std::uint64_t GraphLifetime::goneCount() noexcept
{
    return gGoneCount.load(std::memory_order_acquire);
}

// Runs on a thread of the driver's, and may make no CUDA call.
void GraphLifetime::onGone(void* owner)
{
    std::unique_ptr<GraphOwner> const lifetime{static_cast<GraphOwner*>(owner)};
    (*lifetime)->mGone.store(true, std::memory_order_release);
    gGoneCount.fetch_add(1, std::memory_order_release);
}

} // namespace tensorhold
