// PyTorch does not tell its allocator what an allocation is for, so the call stack has to.

#include "processState.h"

#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>
#include <array>

namespace tensorhold::shim
{
namespace
{

//! The exported functions that are nearest to the code that allocates. Each allocates nothing else, and is still on the
//! stack at the time. CUDAGeneratorImpl::register_graph would not be, since it ends in a jump.
constexpr std::array kStateMakers{
    // The workspaces of cuBLAS and cuBLASLt, one for each handle and stream.
    "_ZN2at4cuda24getCurrentCUDABlasHandleEv",
    "_ZN2at4cuda22getCUDABlasLtWorkspaceEv",
    // The seed and offset of a generator, which all its graphs share.
    "_ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode",
    "_ZN2at4cuda9CUDAGraph24register_generator_stateERKNS_9GeneratorE",
    // The dropout state that all of cuDNN's recurrent networks on a device share.
    "_ZN2at6native25_cudnn_init_dropout_stateEdblSt8optionalIN3c1010ScalarTypeEES1_INS2_6LayoutEES1_INS2_6DeviceEES1_"
    "IbE",
};

using StateMakers = std::array<_Unwind_Ptr, kStateMakers.size()>;

StateMakers findStateMakers()
{
    auto* const library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    StateMakers addresses{};
    std::ranges::transform(kStateMakers, addresses.begin(),
        [library](char const* name) { return reinterpret_cast<_Unwind_Ptr>(dlsym(library, name)); });
    return addresses;
}

_Unwind_Reason_Code visitFrame(_Unwind_Context* frame, void* isFound)
{
    static auto const makers = findStateMakers();
    auto const function = _Unwind_GetRegionStart(frame);
    if (function == 0 || std::ranges::find(makers, function) == makers.end())
    {
        return _URC_NO_REASON;
    }
    *static_cast<bool*>(isFound) = true;
    return _URC_NORMAL_STOP;
}

} // namespace

bool isAllocatingProcessState()
{
    bool isFound = false;
    _Unwind_Backtrace(&visitFrame, &isFound);
    return isFound;
}

} // namespace tensorhold::shim
