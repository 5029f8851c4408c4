#include "standin/device.h"

#include <cudaTypedefs.h>

#include <algorithm>
#include <array>

// The functions that work before cuInit. They take no lock, are not counted and meet no fault.

using namespace tensorhold::standin;

namespace
{

struct EntryPoint
{
    std::string_view name;
    int version;
    void* address;
};

//! Fails to compile unless the function has the signature of that version.
template <typename Signature>
void* addressAs(Signature function)
{
    return reinterpret_cast<void*>(function);
}

//! Lists every function that the library asks for, each followed by its signatures in later CUDA versions.
auto entryPoints()
{
    return std::to_array<EntryPoint>({
#define TENSORHOLD_DRIVER_FUNCTION(member, name, version) {#name, version, addressAs<PFN_##name##_v##version>(name)},
#include "device/driverFunctions.inc"
#undef TENSORHOLD_DRIVER_FUNCTION
        {"cuCtxGetDevice", 13000, addressAs<PFN_cuCtxGetDevice_v13000>(cuCtxGetDevice_v2)},
        {"cuCtxSynchronize", 13000, addressAs<PFN_cuCtxSynchronize_v13000>(cuCtxSynchronize_v2)},
    });
}

struct ErrorText
{
    CUresult result;
    char const* name;
    char const* text;
};

#define ERROR_TEXT(result, text) \
    ErrorText                    \
    {                            \
        result, #result, text    \
    }
constexpr std::array kErrors{
    ERROR_TEXT(CUDA_SUCCESS, "no error"),
    ERROR_TEXT(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    ERROR_TEXT(CUDA_ERROR_DEINITIALIZED, "driver shutting down"),
    ERROR_TEXT(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR_TEXT(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR_TEXT(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    ERROR_TEXT(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device"),
    ERROR_TEXT(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the provided PTX was compiled with an unsupported toolchain"),
    ERROR_TEXT(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "no peer access between these devices"),
    ERROR_TEXT(CUDA_ERROR_OPERATING_SYSTEM, "OS call failed or operation not supported on this OS"),
    ERROR_TEXT(CUDA_ERROR_SYSTEM_NOT_READY, "system not yet initialized"),
    ERROR_TEXT(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state"),
    ERROR_TEXT(CUDA_ERROR_NOT_READY, "device not ready"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    ERROR_TEXT(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ERROR_TEXT(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the memory is already registered"),
    ERROR_TEXT(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the memory is not registered"),
    ERROR_TEXT(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    ERROR_TEXT(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
    ERROR_TEXT(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error ruined the capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would be merged"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture did not begin on this stream"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a capture would depend on uncaptured work"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    ERROR_TEXT(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    ERROR_TEXT(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef ERROR_TEXT

CUresult lookUp(CUresult result, char const* ErrorText::*field, char const** text)
{
    auto const found = std::ranges::find(kErrors, result, &ErrorText::result);
    *text = found != kErrors.end() ? *found.*field : nullptr;
    return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

} // namespace

CUresult cuGetErrorName(CUresult result, char const** name)
{
    return lookUp(result, &ErrorText::name, name);
}

CUresult cuGetErrorString(CUresult result, char const** text)
{
    return lookUp(result, &ErrorText::text, text);
}

CUresult cuDriverGetVersion(int* version)
{
    *version = settings().version;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(
    char const* symbol, void** function, int version, cuuint64_t flags, CUdriverProcAddressQueryResult* status)
{
    if (symbol == nullptr || function == nullptr || version > settings().version)
    {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if ((flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0)
    {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    *function = nullptr;
    bool known = false;
    for (auto const& entry : entryPoints())
    {
        if (entry.name == symbol && entry.name != settings().omitted)
        {
            known = true;
            *function = entry.version <= version ? entry.address : *function;
        }
    }
    if (status != nullptr)
    {
        auto const absence = known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
        *status = *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : absence;
    }
    return CUDA_SUCCESS;
}
