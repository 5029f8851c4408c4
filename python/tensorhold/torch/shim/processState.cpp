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
    char const* name{};
    char const* condition{}; //!< If set, what the function allocates lasts only if this `bool()` returns true.
};

//! The functions that allocate one kind of memory in different releases of PyTorch. The first that exists counts.
using Alternatives = std::array<Function, 3>;

//! The exported functions that are nearest to the code that allocates. Each allocates nothing else, and is still on the
//! stack at the time. One that ends in a jump is not, such as CUDAGeneratorImpl::register_graph, and from 2.15
//! getCurrentCUDABlasHandle and getCUDABlasLtWorkspace().
constexpr std::array kStateMakers{
    // The workspaces of cuBLAS and cuBLASLt, one for each handle and stream. From 2.15 each operation has its own,
    // unless
    // TORCH_CUBLAS_WORKSPACE_CACHE is set.
    Alternatives{{{"_ZN2at4cuda25allocateCUDABlasWorkspaceEm", "_ZN2at4cuda33isCUDABlasWorkspaceCachingEnabledEv"},
        {"_ZN2at4cuda24getCurrentCUDABlasHandleEb"}, {"_ZN2at4cuda24getCurrentCUDABlasHandleEv"}}},
    Alternatives{{{"_ZN2at4cuda22getCUDABlasLtWorkspaceEm"}, {"_ZN2at4cuda22getCUDABlasLtWorkspaceEv"}}},
    // The seed and offset that a generator keeps for graphs. 2.14 and 2.15 make them at a capture's first random
    // number.
    Alternatives{{{"_ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode"}}},
    Alternatives{{{"_ZN2at4cuda9CUDAGraph24register_generator_stateERKNS_9GeneratorE"},
        {"_ZN2at17CUDAGeneratorImpl17philox_cuda_stateEm"}}},
    // The dropout state that all of cuDNN's recurrent networks on a device share.
    Alternatives{
        {{"_ZN2at6native25_cudnn_init_dropout_stateEdblSt8optionalIN3c1010ScalarTypeEES1_INS2_6LayoutEES1_INS2_"
          "6DeviceEES1_IbE"}}},
};

void* findSymbol(char const* name)
{
    static auto* const library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    return dlsym(library, name);
}

//! Empty if this process keeps no memory of that kind.
std::optional<_Unwind_Ptr> findAddress(Alternatives const& alternatives)
{
    std::string names;
    for (auto const& [name, condition] : alternatives)
    {
        if (name == nullptr)
        {
            break;
        }
        if (auto* const address = findSymbol(name))
        {
            auto* const isLasting
                = reinterpret_cast<bool (*)()>(condition != nullptr ? findSymbol(condition) : nullptr);
            return isLasting == nullptr || isLasting() ? std::optional{reinterpret_cast<_Unwind_Ptr>(address)}
                                                       : std::nullopt;
        }
        names += (names.empty() ? "" : " or ") + std::string{name};
    }
    throw std::runtime_error{
        "Tensorhold cannot allocate under a sleepable tag with this PyTorch, which lacks the function " + names
        + ". Without it, memory that PyTorch keeps for the whole process could sleep with the tag. Upgrade Tensorhold, "
          "or use a tag that is not sleepable."};
}

using Addresses = std::array<std::optional<_Unwind_Ptr>, kStateMakers.size()>;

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
