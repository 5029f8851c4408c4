#pragma once

#include "tensorhold/group/multicastBuffer.h"

#include <vector>

//! \file
//! A MulticastBuffer in the terms of TensorRT-LLM's `ipcNvlsMemory.h`.

namespace tensorhold
{

//! The addresses of an allocation: this rank's own, the multicast one, and that of each rank's copy.
struct IpcNvlsHandle
{
    std::size_t size{}; //!< The bytes that were granted.
    std::uintptr_t uc_ptr{};
    std::uintptr_t mc_ptr{}; //!< 0 without multicast.
    std::vector<std::uintptr_t> ipc_uc_ptrs;

    [[nodiscard]] bool hasMulticast() const noexcept
    {
        return mc_ptr != 0;
    }
};

//! Whether the current GPU offers multicast, which only an allocation can prove. False without a GPU.
[[nodiscard]] TENSORHOLD_API bool ipcNvlsSupported();

//! Collective over `ranks`.
[[nodiscard]] TENSORHOLD_API IpcNvlsHandle* ipcNvlsAllocate(
    std::size_t bytes, std::set<int> const& ranks, Group const& group = Group::getDefault());

//! Not collective. Null does nothing. Throws Error for a handle that is not live.
TENSORHOLD_API void ipcNvlsFree(IpcNvlsHandle* handle);

//! The typed owner of one allocation. Empty, it has only null addresses.
template <typename T>
class DeviceAllocationNvls
{
public:
    //! Collective over `ranks`. Frees the earlier allocation first.
    void reset(std::size_t count, std::set<int> const& ranks, Group const& group = Group::getDefault())
    {
        if (count > SIZE_MAX / sizeof(T))
        {
            throw Error{"DeviceAllocationNvls::reset: the bytes of " + std::to_string(count) + " elements overflow"};
        }
        free();
        mBuffer.emplace(count * sizeof(T), DataType::kUINT8, ranks, group);
    }

    void free() noexcept
    {
        mBuffer.reset();
    }

    [[nodiscard]] std::size_t getCapacity() const
    {
        return mBuffer ? mBuffer->getCapacity() / sizeof(T) : 0;
    }

    [[nodiscard]] T* getUnicastPointer() const
    {
        return mBuffer ? static_cast<T*>(const_cast<void*>(mBuffer->data())) : nullptr;
    }

    [[nodiscard]] T* getMulticastPointer() const noexcept
    {
        return mBuffer ? static_cast<T*>(mBuffer->dataMC()) : nullptr;
    }

    //! A host array.
    [[nodiscard]] T** getIpcUnicastPointers() const noexcept
    {
        return mBuffer ? static_cast<T**>(mBuffer->dataIpcList()) : nullptr;
    }

    [[nodiscard]] bool hasMulticast() const noexcept
    {
        return getMulticastPointer() != nullptr;
    }

private:
    std::optional<MulticastBuffer> mBuffer;
};

} // namespace tensorhold
