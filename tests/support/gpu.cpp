#include "support/gpu.h"

#include "support/internal.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace tensorhold::test
{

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
    EXPECT_EQ(cuThreadExchangeStreamCaptureMode(&mMode), CUDA_SUCCESS);
    EXPECT_EQ(cuCtxSetCurrent(mContext), CUDA_SUCCESS);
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

void fillDevice(void* address, std::uint8_t byte, std::size_t count, StreamRef stream)
{
    Unobtrusive const scope;
    require(cuMemsetD8Async(devicePointer(address), byte, count, stream.get()));
}

std::vector<std::uint8_t> readDevice(void const* address, std::size_t count)
{
    Unobtrusive const scope;
    int device = 0;
    if (cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, devicePointer(address)) == CUDA_SUCCESS)
    {
        useDevice(device);
    }
    std::vector<std::uint8_t> bytes(count);
    CUstream stream{};
    require(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    auto const result = cuMemcpyAsync(devicePointer(bytes.data()), devicePointer(address), count, stream);
    require(cuStreamSynchronize(stream));
    require(cuStreamDestroy(stream));
    require(result);
    return bytes;
}

} // namespace tensorhold::test
