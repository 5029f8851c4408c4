#pragma once

#include "tensorhold/detail/core/export.h"

#include <driver_types.h>

#include <cstddef>
#include <functional>
#include <memory>

namespace tensorhold::detail
{

//! The process's pools for an array library that knows its stream when it allocates, and not when it frees, as CuPy
//! does. Its blocks follow the rule of PyTorch's, but do not count among those: the allocating stream may reuse one at
//! once, and all else waits for the whole device. A stream may be destroyed before its blocks are freed. Thread-safe.
class TENSORHOLD_API ArrayAllocator
{
public:
    //! That of cudaMalloc in practice, which textures need. Sizes are rounded up to it.
    static constexpr std::size_t kAlignment = 512;

    //! Gives the library's present stream on a device, which is therefore alive. It is called with no lock held.
    using CurrentStream = std::function<cudaStream_t(int device)>;

    explicit ArrayAllocator(CurrentStream currentStream);
    ArrayAllocator(ArrayAllocator const&) = delete;
    ArrayAllocator& operator=(ArrayAllocator const&) = delete;
    ~ArrayAllocator();

    //! `bytes` is not 0. It may block the host at the limit.
    [[nodiscard]] void* allocate(std::size_t bytes, int device, cudaStream_t stream);
    //! The usual case, which never blocks. Otherwise null.
    [[nodiscard]] void* allocateIfHit(std::size_t bytes, int device, cudaStream_t stream);
    void free(void* block, int device);

private:
    struct State;

    std::unique_ptr<State> mState;
};

} // namespace tensorhold::detail
