#include "memory/residency/pageSet.h"

#include "core/sizeMath.h"
#include "device/driver.h"
#include "memory/pool/access.h"
#include "memory/residency/ownedReservation.h"

#include <algorithm>

namespace tensorhold
{
namespace
{

constexpr auto kTakingPages = "WeightStreamer";

//! A tag's sleep would take pages from under mappings that the pool does not know of.
class NoTagScope
{
public:
    NoTagScope() = default;
    NoTagScope(NoTagScope const&) = delete;
    NoTagScope& operator=(NoTagScope const&) = delete;

    ~NoTagScope()
    {
        detail::exchangeTag(mOuter);
    }

private:
    detail::TagId mOuter = detail::exchangeTag(0);
};

} // namespace

PageSet::PageSet(DevicePool& pool, std::size_t mostBytes)
    : mPool{pool}
{
    NoTagScope const untagged;
    mReservation = std::make_unique<OwnedReservation>(pool, mostBytes, kLargestPage, kTakingPages);
}

PageSet::~PageSet()
{
    // Other allocators, such as PyTorch's own, cannot use what stays in the pool.
    cleanUp([this] { (*mReservation)->releaseUnused(); });
}

void PageSet::growTo(std::size_t bytes)
{
    if (bytes > mBytes)
    {
        Range const added{mReservation->getBase() + mBytes, mReservation->getBase() + bytes};
        (*mReservation)->commit({&added, 1}, kTakingPages);
        mBytes = bytes;
    }
}

std::span<std::byte> PageSet::getMemory() const noexcept
{
    return {static_cast<std::byte*>(toPointer(mReservation->getBase())), mBytes};
}

PageViews::PageViews(int device, std::span<std::size_t const> sizes)
    : mSource{PageSource::forDevice(device)}
{
    // The last page of a view may reach beyond it.
    auto total = PageSet::kLargestPage;
    for (auto const size : sizes)
    {
        total += roundUp(size, PageSet::kLargestPage);
    }
    mViews.reserve(sizes.size());
    mReserved.begin = mSource->reserve(total);
    mReserved.end = mReserved.begin + total;
    auto next = mReserved.begin;
    for (auto const size : sizes)
    {
        next = roundUp(next, PageSet::kLargestPage);
        next = mViews.emplace_back(View{{next, next + size}}).addresses.end;
    }
}

PageViews::~PageViews()
{
    for (std::size_t view = 0; view < mViews.size(); ++view)
    {
        cleanUp([&] { unmap(view); });
    }
    // The driver refuses to free addresses that still have a mapping.
    if (std::ranges::all_of(mViews, [](View const& view) { return view.mappings.empty(); }))
    {
        cleanUp([this] { mSource->unreserve(mReserved.begin, mReserved.size()); });
    }
}

void PageViews::map(std::size_t view, PageSet const& pages)
{
    auto& [addresses, mappings, isUsable] = mViews[view];
    if (isUsable)
    {
        return;
    }
    unmap(view);
    auto const origin = pages.mReservation->getBase();
    for (auto const& page : detail::pool::listPages(pages.mPool, {origin, origin + addresses.size()}))
    {
        auto const begin = addresses.begin + (page.addresses.begin - origin);
        mSource->map(begin, page.addresses.size(), page.handle);
        mappings.push_back({begin, begin + page.addresses.size()});
    }
    mSource->grantAccess(addresses.begin, mappings.back().end - addresses.begin);
    isUsable = true;
}

void PageViews::unmap(std::size_t view)
{
    mViews[view].isUsable = false;
    for (auto& mappings = mViews[view].mappings; !mappings.empty(); mappings.pop_back())
    {
        mSource->unmap(mappings.back().begin, mappings.back().size());
    }
}

} // namespace tensorhold
