#pragma once

#include "tensorhold/detail/core/export.h"

#include <driver_types.h>

#include <memory>

namespace tensorhold
{

//! Owns or borrows a CUDA event. Move-only.
class TENSORHOLD_API CudaEvent
{
public:
    using pointer = cudaEvent_t;

    //! Creates an event on the current device.
    explicit CudaEvent(unsigned int flags = cudaEventDisableTiming);
    explicit CudaEvent(pointer event, bool ownsEvent = true);

    [[nodiscard]] pointer get() const noexcept
    {
        return mEvent.get();
    }

    void synchronize() const;

private:
    struct TENSORHOLD_API Destroy
    {
        bool owns;
        void operator()(pointer event) const noexcept;
    };

    std::unique_ptr<CUevent_st, Destroy> mEvent;
};

} // namespace tensorhold
