#pragma once

#include "group/mesh.h"
#include "group/sharedRange.h"

namespace tensorhold::detail::sharing
{

//! One rank's part in the driver's object that binds a page of each rank to one address.
class MulticastObject
{
public:
    //! What the bound bytes must be a multiple of.
    [[nodiscard]] static std::size_t getGranularity(int device, std::size_t ranks, std::size_t bytes);

    //! Collective. `page` is from SharedRange::create, and must outlive the result.
    [[nodiscard]] static std::unique_ptr<MulticastObject> create(Collective& call, SharedRange const& page);

    explicit MulticastObject(int device) noexcept;
    MulticastObject(MulticastObject const&) = delete;
    MulticastObject& operator=(MulticastObject const&) = delete;
    //! Does not wait for work that uses it.
    ~MulticastObject();

    [[nodiscard]] std::byte* data() const noexcept
    {
        return mRange->get().data();
    }

private:
    int mDevice;
    std::unique_ptr<PageSource> mSource; //!< The driver exports, imports and releases the object as it does a page.
    std::optional<PageHandle> mHandle;
    std::size_t mBoundBytes{};
    std::unique_ptr<SharedRange> mRange;
};

} // namespace tensorhold::detail::sharing
