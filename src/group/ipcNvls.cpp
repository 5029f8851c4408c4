#include "tensorhold/group/ipcNvls.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "device/call.h"

#include <map>

namespace tensorhold
{
namespace
{

struct Allocation
{
    MulticastBuffer buffer;
    IpcNvlsHandle handle{};
};

//! Under forkSafeMutex<IpcNvlsHandle>.
auto& liveHandles()
{
    static auto& live = *new std::map<IpcNvlsHandle const*, std::unique_ptr<Allocation>>;
    return live;
}

} // namespace

bool ipcNvlsSupported()
{
    return driverStatus().deviceCount > 0 && hasAttribute(CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, ensureContext());
}

IpcNvlsHandle* ipcNvlsAllocate(std::size_t bytes, std::set<int> const& ranks, Group const& group)
{
    auto made = std::make_unique<Allocation>(Allocation{MulticastBuffer{bytes, DataType::kUINT8, ranks, group}});
    auto& [buffer, handle] = *made;
    handle = {buffer.getCapacity(), toDevicePointer(buffer.data()), toDevicePointer(buffer.dataMC()), {}};
    std::ranges::transform(buffer.getPeers(), std::back_inserter(handle.ipc_uc_ptrs), toDevicePointer);
    std::scoped_lock const lock{forkSafeMutex<IpcNvlsHandle>()};
    liveHandles().emplace(&handle, std::move(made));
    return &handle;
}

void ipcNvlsFree(IpcNvlsHandle* handle)
{
    std::unique_lock lock{forkSafeMutex<IpcNvlsHandle>()};
    auto const entry = liveHandles().extract(handle);
    lock.unlock();
    if (handle != nullptr && entry.empty())
    {
        fail("ipcNvlsFree: {} is not a live handle: it was freed already, or made elsewhere",
            static_cast<void*>(handle));
    }
}

} // namespace tensorhold
