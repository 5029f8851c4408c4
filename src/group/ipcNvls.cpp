#include "tensorhold/group/ipcNvls.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "device/call.h"

#include <map>
#include <mutex>

namespace tensorhold
{
namespace
{

struct Allocation
{
    MulticastBuffer buffer;
    IpcNvlsHandle handle{};
};

struct Allocations
{
    std::mutex& mutex = forkSafeMutex<Allocations>();
    std::map<IpcNvlsHandle const*, std::unique_ptr<Allocation>> live;
};

Allocations& allocations()
{
    static auto& instance = *new Allocations;
    return instance;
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
    std::scoped_lock const lock{allocations().mutex};
    allocations().live.emplace(&handle, std::move(made));
    return &handle;
}

void ipcNvlsFree(IpcNvlsHandle* handle)
{
    std::unique_lock lock{allocations().mutex};
    auto const entry = allocations().live.extract(handle);
    lock.unlock();
    if (handle != nullptr && entry.empty())
    {
        fail("ipcNvlsFree: {} is not a live handle: it was freed already, or made elsewhere",
            static_cast<void*>(handle));
    }
}

} // namespace tensorhold
