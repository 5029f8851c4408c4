#include "group/share/shareableBlocks.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "core/sizeMath.h"
#include "memory/runtime/ledger.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/group/shareable.h"

#include <map>
#include <mutex>

namespace tensorhold
{
namespace
{

struct Blocks
{
    std::mutex& mutex = forkSafeMutex<Blocks>();
    std::map<void const*, detail::sharing::ShareableBlock, std::greater<>> live;
};

Blocks& blocks()
{
    static auto& instance = *new Blocks;
    return instance;
}

} // namespace

std::shared_ptr<detail::sharing::SharedRange const> detail::sharing::keepWhileInUse(
    std::unique_ptr<SharedRange> range, std::shared_ptr<void const> after)
{
    struct Kept
    {
        std::shared_ptr<void const> after;
        std::unique_ptr<SharedRange> range;
    };

    auto const* const result = range.get();
    return {result,
        [kept = std::make_shared<Kept>(Kept{std::move(after), std::move(range)})](SharedRange const* same) mutable
        { dropWhenIdle(std::move(kept), same->getDevice(), std::array{same->get()}); }};
}

detail::sharing::ShareableBlock detail::sharing::findShareable(void const* address)
{
    std::scoped_lock const lock{blocks().mutex};
    auto const below = blocks().live.lower_bound(address);
    return below != blocks().live.end() && address < std::to_address(below->second.pages->get().end())
        ? below->second
        : ShareableBlock{};
}

void* detail::allocateShareable(int device, std::size_t bytes, bool hasNeighbours)
{
    using detail::sharing::SharedRange;
    auto const granularity = SharedRange::getGranularity(device);
    if (bytes == 0)
    {
        return nullptr;
    }
    if (bytes > detail::pool::kLargestBlock)
    {
        fail<OutOfMemory>("ShareableAllocator: no machine has {} bytes", bytes);
    }
    LedgerEntry entry{device >= 0 ? MemoryType::kGPU : MemoryType::kCPU, device, bytes, granularity};
    auto pages = detail::sharing::keepWhileInUse(SharedRange::create(device, roundUp(bytes, granularity)));
    auto* const address = pages->get().data();
    std::unique_lock lock{blocks().mutex};
    blocks().live.emplace(address, detail::sharing::ShareableBlock{std::move(pages), hasNeighbours});
    lock.unlock();
    return entry.commit(address);
}

void detail::freeShareable(void* block)
{
    std::unique_lock lock{blocks().mutex};
    auto const entry = blocks().live.extract(block);
    lock.unlock();
    if (entry.empty())
    {
        fail("ShareableAllocator: {} is not a live block: it was freed already, or allocated elsewhere", block);
    }
    eraseFromLedger(block);
}

} // namespace tensorhold
