#include "shim.h"

#include "tensorhold/detail/interop/framework/gpuAllocator.h"

#include <string>

namespace tensorhold::shim
{
namespace
{

//! One variable, since each costs a call to reach.
struct ThreadState
{
    bool isEnding{};
    int device = -1; //!< That of the stream that was current last, which is `id` to PyTorch and `stream` to us.
    c10::StreamId id{};
    framework::Stream stream{};
};

constinit thread_local ThreadState gThread;

} // namespace

framework::Stream currentStream(int device)
{
    auto& thread = gThread;
    if (thread.isEnding)
    {
        return {nullptr, device};
    }
    auto const current = c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(device));
    if (thread.device != device || thread.id != current.id())
    {
        // Made after PyTorch's record, and so destroyed before it.
        thread_local std::shared_ptr<void> const sentinel{nullptr, [](void*) { gThread.isEnding = true; }};
        thread = {false, device, current.id(), toStream(current)};
    }
    return thread.stream;
}

} // namespace tensorhold::shim

//! Null on success, or else what went wrong.
extern "C" [[gnu::visibility("default")]] char const* tensorholdInstall(int patienceMs) noexcept
{
    using namespace tensorhold::shim;
    static std::string problem;
    try
    {
        TORCH_CHECK(!caching::get()->initialized(),
            "an extension has already initialised PyTorch's allocator; call it before that is imported");
        installGpuAllocator(std::chrono::milliseconds{patienceMs});
        installHostAllocator();
        return nullptr;
    }
    catch (c10::Error const& error)
    {
        problem = error.what_without_backtrace();
    }
    catch (std::exception const& error)
    {
        problem = error.what();
    }
    return problem.c_str();
}

//! Python calls this before it synchronises `device`.
extern "C" [[gnu::visibility("default")]] void tensorholdBeforeSynchronize(int device) noexcept
{
    tensorhold::shim::framework::GpuAllocator::beforeSynchronize(device);
}
