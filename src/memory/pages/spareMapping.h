#pragma once

#include "core/range.h"
#include "device/pageSource.h"

namespace tensorhold::detail::pool
{

//! One more mapping of a page, at addresses of its own. A page whose first mapping may have gone needs a new one before
//! its access can change: see PageSource::grantAccess. Not thread-safe.
//! Invariant: whatever the driver has not taken back is remembered, and is tried again by the next call.
class SpareMapping
{
public:
    void map(PageSource& source, PageHandle page, std::size_t size)
    {
        drop(source);
        auto const begin = source.reserve(size);
        mAddresses = {begin, begin + size};
        source.map(begin, size, page);
        mIsMapped = true;
    }

    void drop(PageSource& source)
    {
        if (mIsMapped)
        {
            source.unmap(mAddresses.begin, mAddresses.size());
            mIsMapped = false;
        }
        if (!mAddresses.empty())
        {
            source.unreserve(mAddresses.begin, mAddresses.size());
            mAddresses = {};
        }
    }

private:
    Range mAddresses;
    bool mIsMapped{};
};

} // namespace tensorhold::detail::pool
