#include "group/share/shareableMemory.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "core/sizeMath.h"
#include "lifetime/releases.h"
#include "memory/runtime/addressMap.h"
#include "memory/runtime/ledger.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/group/shareable.h"

namespace tensorhold
{
namespace
{

using detail::sharing::ShareableMemory;

//! Under forkSafeMutex<ShareableMemory>.
AddressMap<ShareableMemory>& liveShareables()
{
    static auto& live = *new AddressMap<ShareableMemory>;
    return live;
}

//! Shares `range`. Its last owner waits for the GPU's work, and then unmaps it.
std::shared_ptr<detail::sharing::SharedRange const> keepWhileInUse(std::shared_ptr<detail::sharing::SharedRange> range)
{
    auto const* const result = range.get();
    return {result, [kept = std::move(range)](detail::sharing::SharedRange const* same) mutable {
                dropWhenIdle(std::move(kept), same->getDevice(), std::array{same->get()});
            }};
}

} // namespace

ShareableMemory detail::sharing::findShareable(void const* address)
{
    std::scoped_lock const lock{forkSafeMutex<ShareableMemory>()};
    auto const* const found = liveShareables().find(toAddress(address));
    return found != nullptr ? found->value : ShareableMemory{};
}

void* detail::allocateShareable(int device, std::size_t bytes, bool hasNeighbours)
{
    using detail::sharing::SharedRange;
    auto const granularity = PageSource::forSharing(device)->getGranularity();
    if (bytes == 0)
    {
        return nullptr;
    }
    if (bytes > detail::pool::kLargestBlock)
    {
        fail<OutOfMemory>("ShareableAllocator: no machine has {} bytes", bytes);
    }
    if (device >= 0)
    {
        releaseOverdue();
    }
    LedgerEntry entry{device >= 0 ? MemoryType::kGPU : MemoryType::kCPU, device, bytes, granularity};
    auto pages = keepWhileInUse(SharedRange::create(device, roundUp(bytes, granularity)));
    auto* const address = pages->get().data();
    Range const range{toAddress(address), toAddress(address) + pages->get().size()};
    std::unique_lock lock{forkSafeMutex<ShareableMemory>()};
    liveShareables().insert(range, {std::move(pages), hasNeighbours});
    lock.unlock();
    return entry.commit(address);
}

void detail::freeShareable(void* address)
{
    std::unique_lock lock{forkSafeMutex<ShareableMemory>()};
    auto const entry = liveShareables().extract(toAddress(address));
    lock.unlock();
    if (!entry)
    {
        fail("ShareableAllocator: {} is not a live block: it was freed already, or allocated elsewhere", address);
    }
    eraseFromLedger(address);
}

} // namespace tensorhold
