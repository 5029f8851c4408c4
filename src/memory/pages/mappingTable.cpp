#include "memory/pages/mappingTable.h"

#include "core/invariant.h"
#include "core/sizeMath.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

// Each alias costs page-table space, and time in every later plan. Unused ones are unmapped beyond the first of these
// counts. Beyond the second, no more are made.
constexpr std::size_t kKeptMappingsPerPage = 4;
constexpr std::size_t kMostMappingsPerPage = 32;
constexpr std::size_t kFreeMappings = 64;

// What a look that is not thorough may spend.
constexpr std::size_t kMostUsesPolled = 16;
constexpr std::size_t kMostMappingsJudged = 1024;

} // namespace

MappingTable::Mappings::const_iterator MappingTable::firstFrom(Address address) const
{
    auto const above = mMappings.upper_bound(address);
    return above != mMappings.begin() && std::prev(above)->second.addresses.end > address ? std::prev(above) : above;
}

void MappingTable::unmapAt(Address address)
{
    auto const found = mMappings.find(address);
    auto& page = *found->second.page;
    if (mSource.canMap() && !found->second.isEvicted)
    {
        mSource.unmap(address, page.size);
    }
    std::erase(page.mappings, address);
    page.home = page.home == address ? page.at : page.home;
    mMappings.erase(found);
}

void MappingTable::unmapAliasesIn(Range range)
{
    for (auto next = firstFrom(range.begin); next != mMappings.end() && next->first < range.end;)
    {
        unmapAt((next++)->first);
    }
}

void MappingTable::mapAll(std::span<Placement const> placements, std::span<PageHandle const> handles)
{
    // All of these come first, as PageSource::grantAccess demands.
    for (auto const& placement : placements)
    {
        if (!placement.isMapped)
        {
            unmapAliasesIn(placement.to);
        }
    }
    std::vector<Range> mapped;
    mapped.reserve(placements.size());
    try
    {
        for (std::size_t index = 0; index < placements.size(); ++index)
        {
            if (auto const to = placements[index].to; !placements[index].isMapped)
            {
                mSource.map(to.begin, to.size(), handles[index]);
                mapped.push_back(to);
            }
        }
        for (auto const run : joinAdjacent(mapped))
        {
            mSource.grantAccess(run.begin, run.size());
        }
    }
    catch (...)
    {
        for (auto const range : mapped)
        {
            logFailure([&] { mSource.unmap(range.begin, range.size()); });
        }
        throw;
    }
}

void MappingTable::add(Range addresses, Page& page, std::uint64_t run)
{
    mMappings.emplace(addresses.begin, Mapping{addresses, &page, run});
    page.mappings.push_back(addresses.begin);
}

std::shared_ptr<Milestone> MappingTable::share(Milestone const& lastUse)
{
    if (lastUse.wasReached())
    {
        return nullptr;
    }
    // A framework's moves all wait for the same fence, which may not be placed for a long time.
    if (auto latest = mAliasUses.empty() ? nullptr : mAliasUses.back().lock();
        latest && latest->waitsForWholeDevice() && lastUse.waitsForWholeDevice() && latest->absorb(lastUse))
    {
        return latest;
    }
    auto shared = std::make_shared<Milestone>(lastUse);
    mAliasUses.push_back(shared);
    return shared;
}

void MappingTable::leaveAlias(Address address, std::shared_ptr<Milestone> const& lastUse)
{
    at(address).lastUse = lastUse;
    if (mRegions.find(address)->zone->isReserved)
    {
        mUnwantedAliases.push_back(address);
    }
}

void MappingTable::dropUnwantedAliases()
{
    for (auto index = mUnwantedAliases.size(); index-- > 0;)
    {
        auto const found = mMappings.find(mUnwantedAliases[index]);
        if (found != mMappings.end() && found->second.isAlias() && mRegions.find(found->first)->zone->isReserved)
        {
            if (found->second.mayBeInUse())
            {
                continue;
            }
            unmapAt(found->first);
        }
        mUnwantedAliases.erase(mUnwantedAliases.begin() + static_cast<std::ptrdiff_t>(index));
    }
}

bool MappingTable::hasTooManyAliases(std::size_t pageCount) const noexcept
{
    return mMappings.size() > kMostMappingsPerPage * pageCount + kFreeMappings;
}

void MappingTable::pollAliases(DeviceFences& deviceFences, std::size_t pageCount, bool isThorough)
{
    if (auto const latest = mAliasUses.empty() ? nullptr : mAliasUses.back().lock())
    {
        static_cast<void>(latest->fence(deviceFences));
    }
    auto looksLeft = isThorough ? mAliasUses.size() : kMostUsesPolled;
    for (auto count = mAliasUses.size(); count > 0 && looksLeft > 0; --count)
    {
        if (auto const use = mAliasUses.front().lock(); use && !use->poll(deviceFences))
        {
            mAliasUses.push_back(use);
            --looksLeft;
        }
        mAliasUses.pop_front();
    }
    dropUnwantedAliases();
    if (auto const surplus = subtractOrZero(mMappings.size(), kKeptMappingsPerPage * pageCount + kFreeMappings))
    {
        unmapOldestUnused(surplus, isThorough ? mMappings.size() : std::min(mMappings.size(), kMostMappingsJudged));
    }
}

void MappingTable::unmapOldestUnused(std::size_t count, std::size_t mostLooks)
{
    std::vector<std::pair<std::uint64_t, Address>> unused;
    for (auto next = mMappings.lower_bound(mNextToJudge); mostLooks-- > 0; ++next)
    {
        next = next != mMappings.end() ? next : mMappings.begin();
        auto const& [address, mapping] = *next;
        if (mapping.isAlias() && !mapping.mayBeInUse() && address != mapping.page->home)
        {
            unused.emplace_back(mapping.run, address);
        }
        mNextToJudge = mapping.addresses.end;
    }
    std::ranges::sort(unused);
    unused.resize(std::min(unused.size(), count));
    for (auto const& alias : unused)
    {
        unmapAt(alias.second);
    }
}

void MappingTable::validate() const
{
    Address end = 0;
    for (auto const& [address, mapping] : mMappings)
    {
        auto const* const region = mRegions.find(address);
        require(end <= address && address == mapping.addresses.begin, "mappings do not overlap", address);
        require(
            region != nullptr && region->addresses.contains(mapping.addresses), "a mapping is in a region", address);
        require(std::ranges::count(mapping.page->mappings, address) == 1, "a page knows its mappings", address);
        require(mapping.isAlias() == region->zone->vacant.contains(mapping.addresses),
            "aliases, and no other mappings, are in vacant addresses", address);
        end = mapping.addresses.end;
    }
}

} // namespace tensorhold::detail::pool
