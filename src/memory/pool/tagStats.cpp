#include "memory/pool/inventory.h"
#include "memory/pool/owners.h"
#include "memory/pool/pool.h"
#include "memory/runtime/ledger.h"

namespace tensorhold
{

std::vector<TagStats> getTagStats(std::optional<int> device)
{
    std::vector<TagStats> all;
    for (TagId id = 1, last = gLastTag; id <= last; ++id)
    {
        auto const& tag = tagOf(id);
        addLedgerUsage(id, device, all.emplace_back(TagStats{tag.name, tag.isSleepable, tag.isAsleep, tag.limit}));
        tag.addPeaks(device, all.back());
        all.back().backupBytes = tag.backupBytes;
    }
    for (auto const& pool : detail::pool::listPools())
    {
        if (pool->getDevice() < 0 || device.value_or(pool->getDevice()) == pool->getDevice())
        {
            detail::pool::addTagUsage(pool->lock("getTagStats").parts, all);
        }
    }
    return all;
}

} // namespace tensorhold
