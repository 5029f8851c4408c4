#include "memory/pages/regionDirectory.h"

#include "core/invariant.h"
#include "core/sizeMath.h"

#include <sys/mman.h>

namespace tensorhold::detail::pool
{

RegionDirectory::~RegionDirectory()
{
    for (auto const& leaf : mLeaves)
    {
        if (leaf != nullptr)
        {
            munmap(leaf, kLeafBytes);
        }
    }
}

void RegionDirectory::set(Range addresses, Region* region) noexcept
{
    auto const end = std::min(addresses.end / kSlotBytes, kLeaves * kSlotsPerLeaf);
    for (auto slot = roundUp(addresses.begin, kSlotBytes) / kSlotBytes; slot < end; ++slot)
    {
        if (find(slot * kSlotBytes) == region)
        {
            continue;
        }
        auto& leaf = mLeaves[slot / kSlotsPerLeaf];
        if (leaf == nullptr)
        {
            void* const slots = mmap(nullptr, kLeafBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (slots == MAP_FAILED)
            {
                return;
            }
            leaf = static_cast<Region**>(slots);
        }
        std::atomic_ref{leaf.load()[slot % kSlotsPerLeaf]}.store(region, std::memory_order_release);
    }
}

void RegionDirectory::validate(Range addresses, Region const* region) const
{
    for (auto address = addresses.begin; address < addresses.end; address += kSlotBytes)
    {
        auto const* const found = find(address);
        require(found == nullptr || found == region, "a slot names the region that has its addresses", address);
    }
}

} // namespace tensorhold::detail::pool
