#include "support/gpu.h"

#include "support/internal.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace tensorhold::test
{
namespace
{

//! Copies on a new stream of the device that owns `onDevice`, and waits.
void copyNow(void const* source, void* destination, std::size_t count, void const* onDevice)
{
    Unobtrusive const scope;
    int device = 0;
    if (cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, devicePointer(onDevice)) == CUDA_SUCCESS)
    {
        useDevice(device);
    }
    CUstream stream{};
    require(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    auto const result = cuMemcpyAsync(devicePointer(destination), devicePointer(source), count, stream);
    require(cuStreamSynchronize(stream));
    require(cuStreamDestroy(stream));
    require(result);
}

} // namespace

standin::Control* findControl()
{
    static auto const entry = reinterpret_cast<standin::Control* (*)()>(dlsym(RTLD_DEFAULT, standin::kControlSymbol));
    return entry != nullptr ? entry() : nullptr;
}

bool onStandIn()
{
    return findControl() != nullptr;
}

void useDevice(int device)
{
    CUcontext context{};
    require(cuDevicePrimaryCtxRetain(&context, device));
    require(cuCtxSetCurrent(context));
}

Unobtrusive::Unobtrusive()
    : mFault{onStandIn() ? findControl()->exchangeFault(nullptr) : nullptr}
{
    require(cuCtxGetCurrent(&mContext));
    if (mContext == nullptr)
    {
        useDevice(0);
    }
    require(cuThreadExchangeStreamCaptureMode(&mMode));
}

Unobtrusive::~Unobtrusive()
{
    for (auto const result : {cuThreadExchangeStreamCaptureMode(&mMode), cuCtxSetCurrent(mContext)})
    {
        // A thread that outlives the driver has outlived GoogleTest too.
        EXPECT_TRUE(result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED) << result;
    }
    if (mFault != nullptr)
    {
        findControl()->exchangeFault(mFault);
    }
}

int deviceCount()
{
    Unobtrusive const scope;
    int count = 0;
    require(cuDeviceGetCount(&count));
    return count;
}

void require(CUresult result, char const* file, int line)
{
    if (result != CUDA_SUCCESS)
    {
        char const* name = nullptr;
        auto const text = cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown error";
        throw std::runtime_error{std::string{file} + ':' + std::to_string(line) + ": the driver returned " + text};
    }
}

std::string ruinContext()
{
    auto result = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (onStandIn())
    {
        findControl()->ruin(result);
    }
    else
    {
        constexpr auto* kTrap = ".version 7.0\n.target sm_75\n.address_size 64\n.entry stop() { trap; }";
        Unobtrusive const scope;
        CUmodule module{};
        CUfunction kernel{};
        CUstream stream{};
        require(cuModuleLoadData(&module, kTrap));
        require(cuModuleGetFunction(&kernel, module, "stop"));
        require(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        require(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
        result = cuStreamSynchronize(stream);
    }
    char const* name = nullptr;
    require(cuGetErrorName(result, &name));
    return name;
}

void fillDevice(void* address, std::uint8_t byte, std::size_t count, StreamRef stream)
{
    Unobtrusive const scope;
    require(cuMemsetD8Async(devicePointer(address), byte, count, stream.get()));
}

std::vector<std::uint8_t> readDevice(void const* address, std::size_t count)
{
    std::vector<std::uint8_t> bytes(count);
    copyNow(address, bytes.data(), count, address);
    return bytes;
}

void writeDevice(void* address, std::span<std::uint8_t const> bytes)
{
    copyNow(bytes.data(), address, bytes.size(), address);
}

} // namespace tensorhold::test
