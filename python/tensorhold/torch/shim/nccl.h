#pragma once

// PyTorch's NCCL backends learn of memory from the allocator's snapshot and trace, and register it for as long as its
// segment lasts. The pool's pages move and sleep, so they must not learn of those.

#include <c10/util/Exception.h>
#include <c10/util/env.h>
#include <dlfcn.h>

#include <string_view>

namespace tensorhold::shim
{

//! Whether a call that returns to `address` came from an NCCL backend, whose functions need not be exported. The only
//! other code in libtorch_cuda.so that takes a snapshot is torch::cuda::_memory_snapshot_pickled.
[[nodiscard]] inline bool isCallFromNccl(void const* address) noexcept
{
    Dl_info found{};
    return dladdr(address, &found) != 0 && std::string_view{found.dli_fname}.ends_with("libtorch_cuda.so")
        && (found.dli_sname == nullptr || !std::string_view{found.dli_sname}.starts_with("_ZN5torch4cuda"));
}

//! Throws if the user has asked NCCL to register all memory. The variable has two names, and the first that is set
//! counts.
inline void refuseNcclHook()
{
    for (auto const* const name :
        {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"})
    {
        if (auto const setting = c10::utils::get_env(name))
        {
            TORCH_CHECK(setting->find_first_of("1yYtT") != 0, name,
                " registers pages that Tensorhold moves: unset it, and register a MemPool that has NCCL's allocator "
                "instead");
            return;
        }
    }
}

} // namespace tensorhold::shim
