#include "memory/pages/blockTable.h"

#include "core/heap.h"
#include "core/invariant.h"
#include "core/sizeMath.h"
#include "tensorhold/core/byteSize.h"

#include <sys/mman.h>

namespace tensorhold::detail::pool
{

BlockTable::BlockTable(Range addresses, SizeClass sizeClass)
    : mAddresses{addresses}
    , mSizeClass{sizeClass}
    , mEntries{mmap(nullptr, tableBytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)}
{
    if (mEntries == MAP_FAILED)
    {
        failOutOfHeap("DevicePool: making a table of blocks", tableBytes());
    }
    // Among many blocks, most of a lookup's time is the TLB miss. The start of the table, which is all that most pools
    // touch, keeps small pages. Only a hint, so a refusal does not matter.
    if (constexpr auto kHugePage = 2 * kMiB; tableBytes() > kHugePage)
    {
        madvise(static_cast<std::byte*>(mEntries) + kHugePage, tableBytes() - kHugePage, MADV_HUGEPAGE);
    }
}

BlockTable::~BlockTable()
{
    munmap(mEntries, tableBytes());
}

std::size_t BlockTable::tableBytes() const noexcept
{
    return (cellOf(mAddresses.end) + 1) * getWordsPerCell() * sizeof(std::uint64_t);
}

Block BlockTable::containing(Address address) const noexcept
{
    if (auto const block = at(address); block.bytes != 0)
    {
        return block;
    }
    for (auto const begin : mFoundLately)
    {
        if (auto const block = begin != 0 ? at(begin) : Block{}; block.range().contains(address))
        {
            return block;
        }
    }
    auto const firstCell
        = mSizeClass == kSMALL ? subtractOrZero(cellOf(address), kLargestSmallBlock / kBlockAlignment) : 0;
    for (auto cell = cellOf(address) + 1; cell-- > firstCell;)
    {
        if (auto const block = inCell(cell); block.bytes != 0 && block.begin <= address)
        {
            mFoundLately[mFinds++ % mFoundLately.size()] = block.begin;
            return block.range().contains(address) ? block : Block{};
        }
    }
    return {};
}

std::vector<Block> BlockTable::list(Range range) const
{
    std::vector<Block> blocks;
    for (auto cell = cellOf(range.begin); cell <= cellOf(range.end - 1); ++cell)
    {
        if (auto const block = inCell(cell); block.bytes != 0 && range.contains(block.begin))
        {
            blocks.push_back(block);
        }
    }
    return blocks;
}

void BlockTable::validate(std::span<Range const> ranges) const
{
    auto end = mAddresses.begin;
    for (auto const range : ranges)
    {
        for (auto const block : list(range))
        {
            require(classOf(block.bytes) == mSizeClass, "a block is in its size's table", block.begin);
            require(end <= block.begin, "blocks do not overlap", block.begin);
            end = block.range().end;
        }
    }
    require(end <= mAddresses.end, "a block ends within its table's addresses", end);
}

} // namespace tensorhold::detail::pool
