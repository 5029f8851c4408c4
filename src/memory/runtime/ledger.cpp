#include "memory/runtime/ledger.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "core/sizeMath.h"
#include "device/context.h"
#include "memory/runtime/addressMap.h"
#include "memory/runtime/checker.h"
#include "tensorhold/core/byteSize.h"

#include <map>
#include <tuple>

namespace tensorhold
{
namespace
{

struct TagLedger
{
    struct Account
    {
        JointTally& joint;
        Tally tally{};
    };

    Account& accountOf(LedgerItem const& block)
    {
        Account const empty{tagOf(block.tag).jointTallyIn(block.memory, block.device)};
        return accounts.try_emplace({block.tag, block.memory, block.device}, empty).first->second;
    }

    std::map<std::tuple<TagId, MemoryType, int>, Account> accounts;
    //! With their rounded sizes. Each is entered under its first byte alone, since one may lie inside another, as when
    //! a MemoryPool borrows a tagged buffer.
    AddressMap<std::pair<LedgerItem, std::size_t>> blocks;
};

TagLedger& tagLedger()
{
    static auto& ledger = *new TagLedger;
    return ledger;
}

//! Spares a free the lock while the ledger is empty.
std::atomic<std::size_t> gLedgerBlocks{0};

bool isCounted(TagId tag, std::size_t bytes)
{
    return bytes != 0 && (tag != 0 || (Checker::get() != nullptr && gLabel.purpose != Purpose::kINTERNAL));
}

//! The caller holds the ledger's mutex.
void enterInLedger(LedgerItem const& block, std::size_t rounded)
{
    auto& ledger = tagLedger();
    ledger.blocks.insert({toAddress(block.address), toAddress(block.address) + 1}, {block, rounded});
    gLedgerBlocks = ledger.blocks.size();
    auto& account = ledger.accountOf(block);
    account.tally += {block.bytes, rounded};
    account.joint.inLedger = account.tally.liveBytes;
    account.joint.notePeak();
}

} // namespace

LedgerEntry::LedgerEntry(MemoryType memory, int device, std::size_t bytes, std::size_t unit)
{
    auto const tag = currentTagLabel().tag;
    if (!isCounted(tag, bytes))
    {
        return;
    }
    device = memory == MemoryType::kGPU && device < 0 ? ensureContext() : device;
    LedgerItem const block{
        nullptr, bytes, memory == MemoryType::kPINNEDPOOL ? MemoryType::kPINNED : memory, device, tag};
    std::scoped_lock const guard{forkSafeMutex<TagLedger>()};
    auto& account = tagLedger().accountOf(block);
    if (memory == MemoryType::kGPU && tagOf(tag).isAsleep)
    {
        fail("allocating {} bytes of GPU memory: the tag {} is asleep; wake it first", bytes, describeTag(tag));
    }
    // The claim comes before the pool's bytes are read, so that a hit on another thread either sees it or is seen.
    TagClaim claim{&account.joint, bytes};
    auto const claimed = account.joint.claimed - bytes;
    if (auto const taken = account.tally.liveBytes + claimed + account.joint.inPool;
        tag != 0 && !tagOf(tag).hasRoom(taken, bytes))
    {
        fail<OutOfMemory>("out of memory for {} bytes ({}) of {} memory: {}", bytes, formatByteSize(bytes),
            getMemoryTypeName(block.memory), tagOf(tag).describeLimit(taken));
    }
    mClaim.emplace(std::move(claim));
    mBlock = block;
    mRounded = roundUp(bytes, unit);
}

void* LedgerEntry::commit(void* address)
{
    if (mClaim)
    {
        std::scoped_lock const guard{forkSafeMutex<TagLedger>()};
        mBlock.address = address;
        enterInLedger(mBlock, mRounded);
        mClaim.reset();
    }
    return address;
}

void addToLedger(LedgerItem block)
{
    block.tag = currentTagLabel().tag;
    if (isCounted(block.tag, block.bytes))
    {
        std::scoped_lock const guard{forkSafeMutex<TagLedger>()};
        enterInLedger(block, block.bytes);
    }
}

void eraseFromLedger(void const* address) noexcept
{
    if (gLedgerBlocks.load(std::memory_order_relaxed) == 0)
    {
        return;
    }
    std::scoped_lock const guard{forkSafeMutex<TagLedger>()};
    if (auto const entry = tagLedger().blocks.extract(toAddress(address)))
    {
        auto const& [block, rounded] = entry->value;
        auto& account = tagLedger().accountOf(block);
        account.tally -= {block.bytes, rounded};
        account.joint.inLedger = account.tally.liveBytes;
        --gLedgerBlocks;
    }
}

void addLedgerUsage(TagId tag, std::optional<int> device, TagStats& stats)
{
    std::scoped_lock const guard{forkSafeMutex<TagLedger>()};
    auto const& accounts = tagLedger().accounts;
    for (auto next = accounts.lower_bound({tag, MemoryType::kGPU, -1});
         next != accounts.end() && std::get<TagId>(next->first) == tag; ++next)
    {
        auto const memory = std::get<MemoryType>(next->first);
        if (memory == MemoryType::kGPU && device && *device != std::get<int>(next->first))
        {
            continue;
        }
        auto& usage = usageIn(stats, memory);
        usage.liveBytes += next->second.tally.liveBytes;
        usage.reservedBytes += next->second.tally.roundedBytes;
    }
}

std::vector<LedgerItem> listLedger()
{
    std::scoped_lock const guard{forkSafeMutex<TagLedger>()};
    std::vector<LedgerItem> blocks;
    tagLedger().blocks.forEach([&](auto const& entry) { blocks.push_back(entry.value.first); });
    return blocks;
}

} // namespace tensorhold
