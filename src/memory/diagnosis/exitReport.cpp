// What the checking mode says when the process ends.

#include "memory/diagnosis/exitReport.h"

#include "core/fail.h"
#include "core/forkWatch.h"
#include "memory/pool/inventory.h"
#include "memory/pool/owners.h"
#include "memory/pool/pool.h"
#include "memory/runtime/ledger.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/diagnosis.h"

#include <cstdlib>
#include <map>

namespace tensorhold
{
namespace
{

constexpr std::size_t kBlocksListed = 5;

ForkWatch const& reportingProcess()
{
    static ForkWatch const process;
    return process;
}

std::vector<LedgerItem> listAllLiveBlocks()
{
    auto blocks = listLedger();
    for (auto const& pool : detail::pool::listPools())
    {
        auto const device = pool->getDevice();
        auto const all = detail::pool::listLive(pool->lock("reportAtExit").parts);
        for (auto const& live : all)
        {
            auto const* const address = toPointer(live.addresses.begin);
            auto const bytes = live.isBlock ? Checker::get()->withoutGuard(address, live.bytes) : live.addresses.size();
            blocks.push_back({address, bytes, device >= 0 ? MemoryType::kGPU : MemoryType::kCPU, device, live.tag});
        }
    }
    return blocks;
}

void logLiveBlocks()
{
    auto blocks = listAllLiveBlocks();
    std::ranges::sort(blocks, std::greater{}, &LedgerItem::bytes);
    std::map<std::pair<TagId, MemoryType>, std::vector<LedgerItem>> groups;
    for (auto const& block : blocks)
    {
        groups[{block.tag, block.memory}].push_back(block);
    }
    for (auto const& [key, group] : groups)
    {
        std::size_t bytes = 0;
        std::string largest;
        for (std::size_t index = 0; index < group.size(); ++index)
        {
            bytes += group[index].bytes;
            if (index < kBlocksListed)
            {
                largest
                    += formatText("{}{} bytes at {}", index != 0 ? ", " : "", group[index].bytes, group[index].address);
            }
        }
        logMessage(LogLevel::kWARNING,
            formatText("live at exit, {}: {} of {} memory in {} {}: {}{}", describeTag(key.first),
                formatByteSize(bytes), getMemoryTypeName(key.second), group.size(),
                group.size() == 1 ? "block" : "blocks", largest,
                group.size() > kBlocksListed ? " and smaller ones" : ""));
    }
}

} // namespace

void checking::scheduleExitReport()
{
    static_cast<void>(reportingProcess());
    std::atexit(detail::reportAtExit);
}

void detail::reportAtExit() noexcept
{
    static std::atomic<bool> isDone{false};
    detail::logFailure(
        []
        {
            if (Checker::get() != nullptr && !reportingProcess().isInherited() && !isDone.exchange(true))
            {
                detail::logFailure(checkMemory);
                logLiveBlocks();
            }
        });
}

} // namespace tensorhold
