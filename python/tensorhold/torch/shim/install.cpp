#include "shim.h"

#include "tensorhold/interop/framework/gpuAllocator.h"

#include <string>

namespace tensorhold::shim
{

framework::Stream currentStream(int device)
{
    thread_local bool isEnding = false;
    if (isEnding)
    {
        return {nullptr, device};
    }
    auto const stream = toStream(c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(device)));
    // Made after PyTorch's record, and so destroyed before it.
    thread_local std::shared_ptr<void> const sentinel{nullptr, [](void*) { isEnding = true; }};
    return stream;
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
