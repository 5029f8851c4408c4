// The part of the CUDA runtime that PyTorch needs to allocate, copy, order streams and capture, over the stand-in
// driver. Preloaded, it lets the allocator's tests run without a GPU. Kernels are launched and do nothing.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>

namespace
{

thread_local int gDevice = 0;

cudaError_t converted(CUresult result)
{
    // The two lists of codes agree wherever both have one.
    return static_cast<cudaError_t>(result);
}

CUresult use(int device)
{
    CUcontext context{};
    auto result = cuInit(0);
    result = result == CUDA_SUCCESS ? cuDevicePrimaryCtxRetain(&context, device) : result;
    return result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result;
}

//! Like the runtime, gives a thread its context at its first call.
template <typename Function, typename... Arguments>
cudaError_t call(Function function, Arguments... arguments)
{
    CUcontext current{};
    if (cuInit(0) == CUDA_SUCCESS && cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == nullptr)
    {
        use(gDevice);
    }
    return converted(function(arguments...));
}

CUdeviceptr onDevice(void const* address)
{
    return reinterpret_cast<CUdeviceptr>(address);
}

} // namespace

extern "C"
{
    cudaError_t cudaGetLastError()
    {
        return cudaSuccess;
    }

    cudaError_t cudaPeekAtLastError()
    {
        return cudaSuccess;
    }

    cudaError_t cudaDriverGetVersion(int* version)
    {
        return converted(cuDriverGetVersion(version));
    }

    cudaError_t cudaGetDeviceCount(int* count)
    {
        cuInit(0);
        return converted(cuDeviceGetCount(count));
    }

    cudaError_t cudaGetDevice(int* device)
    {
        *device = gDevice;
        return cudaSuccess;
    }

    cudaError_t cudaSetDevice(int device)
    {
        auto const result = use(device);
        gDevice = result == CUDA_SUCCESS ? device : gDevice;
        return converted(result);
    }

    cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device)
    {
        *properties = {};
        properties->major = 9;
        properties->warpSize = 32;
        properties->multiProcessorCount = 1;
        properties->maxThreadsPerBlock = properties->maxThreadsPerMultiProcessor = 1024;
        cuDeviceGetName(properties->name, sizeof properties->name, device);
        return call(cuDeviceTotalMem, &properties->totalGlobalMem, device);
    }

    cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest)
    {
        *least = 0;
        *greatest = -1;
        return cudaSuccess;
    }

    cudaError_t cudaDeviceSynchronize()
    {
        return call(cuCtxSynchronize);
    }

    cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer)
    {
        return call(cuDeviceCanAccessPeer, can, device, peer);
    }

    cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned int flags)
    {
        CUcontext context{};
        cuDevicePrimaryCtxRetain(&context, peer);
        return call(cuCtxEnablePeerAccess, context, flags);
    }

    cudaError_t cudaMemGetInfo(size_t* free, size_t* total)
    {
        return call(cuMemGetInfo, free, total);
    }

    cudaError_t cudaMalloc(void** address, size_t bytes)
    {
        return call(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(address), bytes);
    }

    cudaError_t cudaFree(void* address)
    {
        return address != nullptr ? call(cuMemFree, onDevice(address)) : cudaSuccess;
    }

    cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned int flags)
    {
        return call(cuMemHostAlloc, address, bytes, flags);
    }

    cudaError_t cudaFreeHost(void* address)
    {
        return call(cuMemFreeHost, address);
    }

    cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned int flags)
    {
        return call(cuMemHostRegister, address, bytes, flags);
    }

    cudaError_t cudaHostUnregister(void* address)
    {
        return call(cuMemHostUnregister, address);
    }

    cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, void const* address)
    {
        *attributes = {};
        std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
        std::array<void*, 2> values{&attributes->type, &attributes->device};
        return call(cuPointerGetAttributes, 2U, names.data(), values.data(), onDevice(address));
    }

    cudaError_t cudaMemcpyAsync(void* to, void const* from, size_t bytes, cudaMemcpyKind /*kind*/, cudaStream_t stream)
    {
        return call(cuMemcpyAsync, onDevice(to), onDevice(from), bytes, stream);
    }

    cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream)
    {
        return call(cuMemsetD8Async, onDevice(to), static_cast<unsigned char>(byte), bytes, stream);
    }

    cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned int flags, int priority)
    {
        return call(cuStreamCreateWithPriority, stream, flags, priority);
    }

    cudaError_t cudaStreamSynchronize(cudaStream_t stream)
    {
        return call(cuStreamSynchronize, stream);
    }

    cudaError_t cudaStreamQuery(cudaStream_t stream)
    {
        return call(cuStreamQuery, stream);
    }

    cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
    {
        return call(cuStreamWaitEvent, stream, event, flags);
    }

    cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int flags)
    {
        return call(cuEventCreate, event, flags);
    }

    cudaError_t cudaEventDestroy(cudaEvent_t event)
    {
        return call(cuEventDestroy, event);
    }

    cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
    {
        return call(cuEventRecord, event, stream);
    }

    cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned int /*flags*/)
    {
        return cudaEventRecord(event, stream);
    }

    cudaError_t cudaEventQuery(cudaEvent_t event)
    {
        return call(cuEventQuery, event);
    }

    cudaError_t cudaEventSynchronize(cudaEvent_t event)
    {
        return call(cuEventSynchronize, event);
    }

    cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode)
    {
        return call(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
    }

    cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph)
    {
        return call(cuStreamEndCapture, stream, graph);
    }

    cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status)
    {
        return call(cuStreamIsCapturing, stream, reinterpret_cast<CUstreamCaptureStatus*>(status));
    }

    cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
        cudaGraph_t* graph, cudaGraphNode_t const** /*nodes*/, cudaGraphEdgeData const** /*edges*/, size_t* /*count*/)
    {
        return call(cuStreamGetCaptureInfo, stream, reinterpret_cast<CUstreamCaptureStatus*>(status),
            reinterpret_cast<cuuint64_t*>(id), graph, nullptr, nullptr, nullptr);
    }

    cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode)
    {
        return call(cuThreadExchangeStreamCaptureMode, reinterpret_cast<CUstreamCaptureMode*>(mode));
    }

    cudaError_t cudaGraphGetNodes(cudaGraph_t /*graph*/, cudaGraphNode_t* /*nodes*/, size_t* count)
    {
        *count = 1;
        return cudaSuccess;
    }

    cudaError_t cudaGraphInstantiateWithFlags(
        cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long /*flags*/)
    {
        return call(cuGraphInstantiateWithFlags, instance, graph, 0ULL);
    }

    cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream)
    {
        return call(cuGraphLaunch, instance, stream);
    }

    cudaError_t cudaGraphDestroy(cudaGraph_t graph)
    {
        return call(cuGraphDestroy, graph);
    }

    cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance)
    {
        return call(cuGraphExecDestroy, instance);
    }

    // Anything but 0 makes the `<<<>>>` that called it skip its launch.
    unsigned __cudaPushCallConfiguration(dim3 /*grid*/, dim3 /*block*/, size_t /*shared*/, void* /*stream*/)
    {
        return 1;
    }
}
