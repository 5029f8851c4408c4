#include "memory/runtime/allocationTable.h"

#include "device/driver.h"
#include "lifetime/releases.h"
#include "lifetime/useLog.h"

namespace tensorhold
{

void failNotLive(char const* owner, void const* address)
{
    fail("{}: {} is not a live block: it was freed already, or allocated elsewhere", owner, address);
}

void AllocationTable::free(void const* address)
{
    if (isDriverClosed())
    {
        return;
    }
    std::unique_lock lock{mMutex};
    auto entry = mReleases.extract(toAddress(address));
    lock.unlock();
    if (!entry)
    {
        failNotLive(mOwner, address);
    }
    releaseOverdue();
    releaseAfter(takeUses(address, entry->range.size()), std::move(entry->value));
}

} // namespace tensorhold
