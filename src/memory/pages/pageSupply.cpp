#include "memory/pages/pageSupply.h"

#include "core/invariant.h"
#include "core/sizeMath.h"
#include "tensorhold/core/log.h"

#include <algorithm>

namespace tensorhold::detail::pool
{

PageSupply::PageSupply(std::unique_ptr<PageSource> source, std::size_t limit)
    : mSource{std::move(source)}
    , mLimit{limit}
{
}

PageHandle PageSupply::create(std::size_t size)
{
    requireRoom(size);
    auto const page = mSource->create(size);
    ++mPagesCreated;
    mReservedBytes += size;
    return page;
}

PageHandle PageSupply::reuseOrCreate(std::size_t size)
{
    if (auto const same = std::ranges::find(mReturned, size, &ReturnedPage::size); same != mReturned.end())
    {
        auto const page = same->handle;
        mReturned.erase(same);
        return page;
    }
    for (auto const before = mReservedBytes; !mReturned.empty() && before - mReservedBytes < size;)
    {
        releaseLastReturned();
    }
    return create(size);
}

void PageSupply::requireRoom(std::size_t bytes) const
{
    if (bytes > subtractOrZero(mLimit, mReservedBytes))
    {
        fail<OutOfMemory>("the limit has no room for {} bytes", bytes);
    }
}

void PageSupply::notePeak() noexcept
{
    mPeakReservedBytes = std::max(mPeakReservedBytes, mReservedBytes);
}

void PageSupply::undoCreate(PageHandle page, std::size_t size) noexcept
{
    logFailure(
        [&]
        {
            // Listed first, so that a page which the driver refuses to take is tried again later.
            mReturned.push_back({page, size});
            release(page, size);
            mReturned.pop_back();
            --mPagesCreated;
            mReservedBytes -= size;
        });
}

void PageSupply::takeBack(PageHandle page, std::size_t size)
{
    mReturned.push_back({page, size});
}

void PageSupply::releaseReturned()
{
    while (!mReturned.empty())
    {
        releaseLastReturned();
    }
}

void PageSupply::releaseLastReturned()
{
    release(mReturned.back().handle, mReturned.back().size);
    mReservedBytes -= mReturned.back().size;
    ++mPagesReleased;
    mReturned.pop_back();
}

void PageSupply::release(PageHandle page, std::size_t size)
{
    if (auto const lent = mLent.extract(page))
    {
        lent.mapped()->recall();
    }
    mSource->release(page, size);
}

std::shared_ptr<LentPage> PageSupply::lend(PageHandle page)
{
    auto const found = mLent.find(page);
    return found != mLent.end() ? found->second : mLent.emplace(page, std::make_shared<LentPage>()).first->second;
}

std::size_t PageSupply::findCeiling() const
{
    return std::min(mLimit, mReservedBytes + mSource->getAvailable());
}

std::size_t PageSupply::getHighestCeiling() const noexcept
{
    return std::min(mLimit, mSource->getCapacity());
}

void PageSupply::report(PoolStats& stats) const noexcept
{
    stats.reservedBytes = mReservedBytes;
    stats.peakReservedBytes = mPeakReservedBytes;
    stats.pagesCreated = mPagesCreated;
    stats.pagesReleased = mPagesReleased;
}

void PageSupply::validate(std::size_t placedBytes) const
{
    for (auto const& page : mReturned)
    {
        placedBytes += page.size;
    }
    require(placedBytes == mReservedBytes, "the reserved bytes are those of all pages");
}

} // namespace tensorhold::detail::pool
