#include "memory/residency/pageChooser.h"

#include <algorithm>
#include <bit>

namespace tensorhold::detail::pool
{
namespace
{

//! A growing page is at most this share of the bytes before it, which bounds what a shrink cannot return.
constexpr std::size_t kOffsetPerPage = 4;
//! An idle page that is smaller than a new one by more than this would take too many driver calls.
constexpr std::size_t kSmallestSpareDivisor = 4;

} // namespace

bool PageChooser::offer(SparePage const& spare, std::size_t neededBytes)
{
    auto const size = spare.page->size;
    if (mFixedPageBytes && size > *mFixedPageBytes)
    {
        mOversized.push_back(spare);
    }
    else if (!mFixedPageBytes || size >= *mFixedPageBytes / kSmallestSpareDivisor)
    {
        mSparesBySize.emplace(size, spare);
        mSpareBytes += size;
    }
    return !mFixedPageBytes || mSpareBytes < neededBytes;
}

std::size_t PageChooser::getLargestPageAt(Address address) const noexcept
{
    auto const offset = address - mOrigin;
    return mFixedPageBytes ? *mFixedPageBytes - offset % *mFixedPageBytes
                           : std::clamp(offset / kOffsetPerPage, mGranularity, kLargestPage);
}

void PageChooser::fill(Range gap)
{
    while (!gap.empty())
    {
        auto size = std::bit_floor(std::min(getLargestPageAt(gap.begin), gap.size()));
        Page* page{};
        if (auto const spare = mSparesBySize.lower_bound(size);
            spare != mSparesBySize.end() && spare->first >= size / kSmallestSpareDivisor)
        {
            size = spare->first;
            page = mTaken.emplace_back(mSparesBySize.extract(spare).mapped()).page;
        }
        mNewBytes += page == nullptr ? size : 0;
        mPlacements.push_back({{gap.begin, gap.begin + size}, page});
        gap.begin += size;
    }
}

} // namespace tensorhold::detail::pool
