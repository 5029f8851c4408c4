// PyTorch does not tell its allocator what an allocation is for, so the call stack has to.

#include "processState.h"

#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

namespace tensorhold::shim
{
namespace
{

//! A function of libtorch_cuda.so, by its mangled name.
struct Function
{
    char const* name;
    char const* newerName{}; //!< In later releases of PyTorch, if its parameters differ there.
};

//! The exported functions that are nearest to the code that allocates. Each allocates nothing else, and is still on the
//! stack at the time. CUDAGeneratorImpl::register_graph would not be, since it ends in a jump.
constexpr std::array kStateMakers{
    // The workspaces of cuBLAS and cuBLASLt, one for each handle and stream.
    Function{"_ZN2at4cuda24getCurrentCUDABlasHandleEv", "_ZN2at4cuda24getCurrentCUDABlasHandleEb"},
    Function{"_ZN2at4cuda22getCUDABlasLtWorkspaceEv"},
    // The seed and offset of a generator, which all its graphs share.
    Function{"_ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode"},
    Function{"_ZN2at4cuda9CUDAGraph24register_generator_stateERKNS_9GeneratorE"},
    // The dropout state that all of cuDNN's recurrent networks on a device share.
    Function{"_ZN2at6native25_cudnn_init_dropout_stateEdblSt8optionalIN3c1010ScalarTypeEES1_INS2_6LayoutEES1_INS2_"
             "6DeviceEES1_IbE"},
};

_Unwind_Ptr findAddress(Function const& function)
{
    static auto* const library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    for (auto const* const name : {function.name, function.newerName})
    {
        if (auto* const address = name != nullptr ? dlsym(library, name) : nullptr)
        {
            return reinterpret_cast<_Unwind_Ptr>(address);
        }
    }
    throw std::runtime_error{std::string{"Tensorhold cannot allocate under a sleepable tag with this PyTorch, which "
                                         "lacks the function "}
        + function.name
        + ". Without it, memory that PyTorch keeps for the whole process could sleep with the tag. Use PyTorch 2.11, "
          "upgrade Tensorhold, or use a tag that is not sleepable."};
}

using Addresses = std::array<_Unwind_Ptr, kStateMakers.size()>;

Addresses findStateMakers()
{
    Addresses addresses{};
    std::ranges::transform(kStateMakers, addresses.begin(), findAddress);
    return addresses;
}

struct Search
{
    Addresses const& makers;
    bool isFound{};
};

_Unwind_Reason_Code visitFrame(_Unwind_Context* frame, void* argument)
{
    auto& search = *static_cast<Search*>(argument);
    search.isFound = std::ranges::find(search.makers, _Unwind_GetRegionStart(frame)) != search.makers.end();
    return search.isFound ? _URC_NORMAL_STOP : _URC_NO_REASON;
}

} // namespace

bool isAllocatingProcessState()
{
    static auto const makers = findStateMakers();
    Search search{makers};
    _Unwind_Backtrace(&visitFrame, &search);
    return search.isFound;
}

} // namespace tensorhold::shim
