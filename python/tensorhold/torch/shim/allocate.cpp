// Allocations, limits and devices.

#include "allocator.h"
#include "tensorhold/core/error.h"
#include "tensorhold/core/log.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAGuard.h>

namespace tensorhold::shim
{
namespace
{

using c10::CachingAllocator::format_size;

std::chrono::milliseconds gPatience;

c10::Device cudaDevice(int index)
{
    return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

void freeAllocation(void* address)
{
    // Destructors call this, and a failed driver call must not end the process.
    detail::logFailure([address] { Allocator::instance().raw_delete(address); });
}

[[noreturn]] void failSharing()
{
    TORCH_CHECK_NOT_IMPLEMENTED(false,
        "Tensorhold neither makes nor opens CUDA IPC handles. To pass a CUDA tensor between processes, call "
        "tensorhold.torch.install() in the sender, and send it with torch.multiprocessing.");
}

} // namespace

void installGpuAllocator(std::chrono::milliseconds patience)
{
    gPatience = patience;
    caching::allocator = &Allocator::instance();
    c10::SetAllocator(c10::kCUDA, &Allocator::instance(), kPriority);
}

Allocator& Allocator::instance()
{
    static auto& allocator = *new Allocator;
    return allocator;
}

DevicePool& Allocator::poolOf(int device)
{
    auto& pool = DevicePool::forDevice(device);
    pool.setPatience(gPatience);
    return pool;
}

void Allocator::init(int devices)
{
    mDevices = devices;
}

bool Allocator::initialized()
{
    return mDevices > 0;
}

std::string Allocator::name()
{
    return "tensorhold";
}

int Allocator::checked(Device device) const
{
    TORCH_CHECK(device >= 0 && device < c10::cuda::device_count(), "Invalid device argument ", int{device},
        ": there are ", int{c10::cuda::device_count()}, " GPUs");
    return device;
}

int Allocator::getCurrentDevice() const
{
    // Asking the CUDA runtime takes as long as a hit.
    return mDevices.load(std::memory_order_relaxed) == 1 ? 0 : c10::cuda::current_device();
}

inline bool Allocator::isObserved() const
{
    return mHistory.isWatched() || c10::memoryProfilingEnabled() || c10::impl::GPUTrace::get_trace() != nullptr;
}

inline void* Allocator::allocateOn(std::size_t bytes, framework::Stream stream, ProcessStateTest isProcessState)
{
    auto const awake = TagOverride::keepAwake(isProcessState);
    auto* const hit = isObserved() ? nullptr : mGpu.allocateIfHit(bytes, stream);
    return hit != nullptr ? hit : allocateAndReport(bytes, stream, isProcessState);
}

void* Allocator::allocateAndReport(std::size_t bytes, framework::Stream stream, ProcessStateTest isProcessState)
{
    if (bytes == 0)
    {
        return nullptr;
    }
    auto const withItsPool = TagOverride::sleepWith(mGpu.findHomeTag(stream), isProcessState);
    auto const context = mHistory.gather(caching::RecordContext::STATE);
    std::string cause;
    try
    {
        auto const allocation = mGpu.allocate(bytes, stream, context);
        if (mHistory.isWatched())
        {
            mHistory.record(History::Action::ALLOC, allocation, context);
        }
        announce(allocation, false);
        return allocation.address;
    }
    catch (OutOfMemory const& error)
    {
        cause = error.what();
    }
    failOutOfMemory(bytes, stream, context, cause.c_str());
}

void Allocator::failOutOfMemory(
    std::size_t bytes, framework::Stream stream, History::Context context, char const* cause)
{
    auto const [free, total] = getMemoryInfo(static_cast<Device>(stream.device));
    auto const [allocated, reserved] = mGpu.getTotals(stream.device);
    mHistory.record(History::Action::OOM, {reinterpret_cast<void*>(free), bytes, bytes, stream}, std::move(context));
    c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(bytes), allocated, reserved, cudaDevice(stream.device));

    auto const allowed
        = static_cast<std::size_t>(getMemoryFraction(static_cast<Device>(stream.device)) * static_cast<double>(total));
    std::unique_lock guard{mMutex};
    auto const observers = mObservers;
    guard.unlock();
    for (auto const& observer : observers)
    {
        observer(stream.device, bytes, allowed, free);
    }
    // Libraries that retry with a smaller batch look for the first words.
    TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ", format_size(bytes), ". GPU ",
        stream.device, " has ", format_size(free), " free of ", format_size(total), ", and PyTorch's tensors take ",
        format_size(allocated), ". Tensorhold: ", cause);
}

void Allocator::announce(framework::Allocation const& allocation, bool isFreed)
{
    if (c10::memoryProfilingEnabled())
    {
        auto const [allocated, reserved] = mGpu.getTotals(allocation.stream.device);
        c10::reportMemoryUsageToProfiler(allocation.address,
            static_cast<std::int64_t>(allocation.size) * (isFreed ? -1 : 1), allocated, reserved,
            cudaDevice(allocation.stream.device));
    }
    if (auto const* const tracer = c10::impl::GPUTrace::get_trace())
    {
        auto const address = reinterpret_cast<std::uintptr_t>(allocation.address);
        if (isFreed)
        {
            (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
        }
        else
        {
            (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, address);
        }
    }
}

c10::DataPtr Allocator::allocate(std::size_t bytes)
{
    auto const device = getCurrentDevice();
    auto* const address = allocateOn(bytes, currentStream(device), &isAllocatingProcessState);
    return {address, address, &freeAllocation, cudaDevice(device)};
}

c10::DataPtr Allocator::allocateWithAddress(std::size_t bytes, void* address)
{
    if (bytes == 0)
    {
        return allocate(0);
    }
    auto const device = getCurrentDevice();
    auto const context = mHistory.gather(caching::RecordContext::STATE);
    auto const allocation = mGpu.allocateAt(address, bytes, currentStream(device), context);
    c10::DataPtr data{address, address, &freeAllocation, cudaDevice(device)};
    mHistory.record(History::Action::ALLOC, allocation, context);
    announce(allocation, false);
    return data;
}

void* Allocator::raw_alloc(std::size_t bytes)
{
    // No tensor comes from here, but the lasting pointer tables of symmetric memory and NVSHMEM do.
    return allocateOn(bytes, currentStream(getCurrentDevice()), [] { return true; });
}

void* Allocator::raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream)
{
    auto const current = currentStream(getCurrentDevice());
    return allocateOn(bytes,
        stream == current.handle ? current : framework::Stream{stream, current.device, stream == nullptr},
        [] { return false; });
}

void Allocator::raw_delete(void* address)
{
    if (address != nullptr && (isObserved() || !mGpu.freeIfHit(address)))
    {
        freeAndReport(address);
    }
}

void Allocator::freeAndReport(void* address)
{
    if (auto const allocation = mHistory.isWatched() ? freeAndRecord(address) : mGpu.free(address);
        allocation.address != nullptr)
    {
        announce(allocation, true);
    }
}

framework::Allocation Allocator::freeAndRecord(void* address)
{
    auto const context = mHistory.gather(caching::RecordContext::ALL);
    auto const paused = mHistory.pause();
    auto allocation = mGpu.free(address);
    mHistory.recordFree(allocation, context);
    return allocation;
}

c10::DeleterFnPtr Allocator::raw_deleter() const
{
    return &freeAllocation;
}

void Allocator::recordStream(c10::DataPtr const& data, c10::cuda::CUDAStream stream)
{
    auto const target = toStream(stream);
    if (data.get() == nullptr || mGpu.recordStream(data.get(), target))
    {
        return;
    }
    // A tensor that Tensorhold exported.
    if (auto* const pool = DevicePool::owning(data.get());
        pool != nullptr && data.get_deleter() != &c10::detail::deleteNothing)
    {
        pool->recordStream(data.get(), target.handle);
    }
}

void* Allocator::getBaseAllocation(void* address, std::size_t* size)
{
    auto const allocation = mGpu.find(address);
    TORCH_CHECK(allocation.has_value(), "invalid device pointer: ", address);
    if (size != nullptr)
    {
        *size = allocation->size;
    }
    return allocation->address;
}

void Allocator::emptyCache(PoolId pool)
{
    if (pool == PoolId{})
    {
        mGpu.trim();
        return;
    }
    // The caller is the pool's destructor, which must not throw.
    detail::logFailure([&] { mGpu.trim(pool); });
}

double Allocator::getMemoryFraction(Device device)
{
    std::scoped_lock const guard{mMutex};
    return mFractions.contains(checked(device)) ? mFractions[device] : 1.0;
}

void Allocator::setMemoryFraction(double fraction, Device device)
{
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction ", fraction, ": it lies between 0 and 1");
    auto const total = static_cast<double>(getMemoryInfo(static_cast<Device>(checked(device))).second);
    mGpu.setLimit(device, fraction < 1 ? std::optional{static_cast<std::size_t>(fraction * total)} : std::nullopt);
    std::scoped_lock const guard{mMutex};
    mFractions[device] = fraction;
}

void Allocator::cacheInfo(Device device, std::size_t* largest)
{
    *largest = std::max(*largest, mGpu.getRoom(checked(device), getMemoryInfo(device).first));
}

void Allocator::enable(bool isEnabled)
{
    TORCH_CHECK_NOT_IMPLEMENTED(isEnabled,
        "Tensorhold always caches memory. To debug with plain cudaMalloc, run without tensorhold.torch.install().");
}

bool Allocator::isEnabled() const
{
    return true;
}

void Allocator::copy_data(void* to, void const* from, std::size_t bytes) const
{
    C10_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, c10::cuda::getCurrentCUDAStream()));
}

void Allocator::enablePeerAccess(Device device, Device accessed)
{
    c10::cuda::CUDAGuard const guard{device};
    // For memory that is not the pool's.
    if (auto const result = cudaDeviceEnablePeerAccess(accessed, 0); result == cudaErrorPeerAccessAlreadyEnabled)
    {
        static_cast<void>(cudaGetLastError());
    }
    else
    {
        C10_CUDA_CHECK(result);
    }
    DevicePool::forDevice(accessed).enablePeerAccess(device);
}

cudaError_t Allocator::memcpyAsync(void* to, int toDevice, void const* from, int fromDevice, std::size_t bytes,
    cudaStream_t stream, bool hasPeerAccess)
{
    return hasPeerAccess || toDevice == fromDevice ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
                                                   : cudaMemcpyPeerAsync(to, toDevice, from, fromDevice, bytes, stream);
}

caching::ShareableHandle Allocator::shareIpcHandle(void* /*address*/)
{
    failSharing();
}

std::shared_ptr<void> Allocator::getIpcDevPtr(std::string /*handle*/)
{
    failSharing();
}

void Allocator::attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer)
{
    std::scoped_lock const guard{mMutex};
    mObservers.push_back(std::move(observer));
}

} // namespace tensorhold::shim
