#include "tensorhold/device/cudaEvent.h"

#include "core/fail.h"
#include "device/context.h"

namespace tensorhold
{

CudaEvent::CudaEvent(unsigned int flags)
    : mEvent{nullptr, Destroy{true}}
{
    ensureContext();
    CUevent event{};
    check(driver().eventCreate(&event, flags), "CudaEvent: cuEventCreate");
    mEvent.reset(event);
}

CudaEvent::CudaEvent(pointer event, bool ownsEvent)
    : mEvent{event, Destroy{ownsEvent}}
{
    if (event == nullptr)
    {
        fail("CudaEvent: the event handle is null");
    }
}

void CudaEvent::synchronize() const
{
    if (!mEvent)
    {
        fail("CudaEvent::synchronize: the event handle is null");
    }
    check(driver().eventSynchronize(get()), "CudaEvent::synchronize");
}

void CudaEvent::Destroy::operator()(pointer event) const noexcept
{
    if (owns)
    {
        cleanUp([event] { check(driver().eventDestroy(event), "cuEventDestroy"); });
    }
}

} // namespace tensorhold
