#pragma once

#include "core/range.h"
#include "device/pageSource.h"
#include "tensorhold/memory/devicePool.h"

#include <vector>

// A pool's pages, shown at addresses that are not the pool's. So one page can serve several addresses in turn. Nothing
// here is thread-safe, and no work may use the memory when it is unmapped or destroyed.

namespace tensorhold
{

class OwnedReservation;

//! Pages that count in a GPU pool's statistics and limit, under no tag. Its end gives them back to the driver.
class PageSet
{
public:
    //! No page crosses a multiple of this.
    static constexpr std::size_t kLargestPage = std::size_t{32} << 20;

    //! It starts empty, and can grow to `mostBytes`.
    PageSet(DevicePool& pool, std::size_t mostBytes);
    PageSet(PageSet const&) = delete;
    PageSet& operator=(PageSet const&) = delete;
    ~PageSet();

    //! `bytes` is a multiple of the granularity. The pages that it has stay. After an error nothing has changed.
    void growTo(std::size_t bytes);

    //! At the pool's own addresses.
    [[nodiscard]] std::span<std::byte> getMemory() const noexcept;

private:
    friend class PageViews;

    DevicePool& mPool;
    std::unique_ptr<OwnedReservation> mReservation;
    std::size_t mBytes{};
};

//! Addresses, cut into views that can each show the start of a PageSet. The set must outlive that.
class PageViews
{
public:
    //! Each view begins at a multiple of PageSet::kLargestPage.
    PageViews(int device, std::span<std::size_t const> sizes);
    PageViews(PageViews const&) = delete;
    PageViews& operator=(PageViews const&) = delete;
    ~PageViews();

    [[nodiscard]] Range getAddresses(std::size_t view) const noexcept
    {
        return mViews[view].addresses;
    }

    //! Does nothing if the view is mapped. The set is at least as large as the view. Like `unmap`, it can be repeated
    //! after a failure.
    void map(std::size_t view, PageSet const& pages);
    void unmap(std::size_t view);

    [[nodiscard]] bool isMapped(std::size_t view) const noexcept
    {
        return mViews[view].isUsable;
    }

private:
    struct View
    {
        Range addresses;
        std::vector<Range> mappings{};
        bool isUsable{};
    };

    std::unique_ptr<PageSource> mSource;
    Range mReserved;
    std::vector<View> mViews;
};

} // namespace tensorhold
