#pragma once

#include "device/pageSource.h"
#include "group/channel.h"

#include <array>
#include <chrono>
#include <optional>
#include <span>
#include <vector>

namespace tensorhold::detail::sharing
{

//! Names a GPU in every process, as its ordinal does not.
using Uuid = std::array<char, 16>;

[[nodiscard]] Uuid getUuid(int device);
//! Empty if this process does not see that GPU.
[[nodiscard]] std::optional<int> findDevice(Uuid const& gpu);

enum class DeviceWork : std::uint8_t
{
    kDONE,
    kSTILL_RUNNING,
    kUNKNOWN, //!< A capture is in progress, which asking would ruin.
};

//! Waits until `deadline` at the most for all work that is queued on `device` now.
[[nodiscard]] DeviceWork awaitDevice(int device, Clock::time_point deadline);

//! Addresses that are filled, from the front, with pages that processes share. Device -1 is the host. Its destructor
//! does not wait for work that uses it.
class SharedRange
{
public:
    //! A range of one new page, of zeros. If memory is short it makes room, which may wait for the GPU. A caller that
    //! others are waiting for passes a `deadline`, and gets OutOfMemory if the GPU is busy until then.
    [[nodiscard]] static std::unique_ptr<SharedRange> create(
        int device, std::size_t bytes, std::optional<Clock::time_point> deadline = std::nullopt);

    //! Maps nothing yet. `alignment` is that of PageSource::forSharing.
    SharedRange(int device, std::size_t bytes, std::size_t alignment = 0);
    SharedRange(SharedRange const&) = delete;
    SharedRange& operator=(SharedRange const&) = delete;
    ~SharedRange();

    //! These two map a whole page. The range is usable once it is full.
    void append(Descriptor page, std::size_t bytes);
    void append(PageHandle page, std::size_t bytes);

    //! These two are for a range from `create`.
    [[nodiscard]] Descriptor exportPage() const
    {
        return mSource->exportPage(getPage());
    }

    [[nodiscard]] PageHandle getPage() const
    {
        return mPage.value();
    }

    [[nodiscard]] std::span<std::byte> get() const noexcept
    {
        return mRange;
    }

    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

private:
    int mDevice;
    std::unique_ptr<PageSource> mSource;
    std::span<std::byte> mRange;
    std::vector<std::span<std::byte>> mMappings;
    std::size_t mFilled{};
    std::optional<PageHandle> mPage;
};

//! Drops `owner` once all work on `device` is done, and the graphs that captured our copies within `ranges` are gone.
//! It blocks the host for the work, unless a capture is in progress. Past `timeout`, it logs an error and leaks
//! `owner`.
void dropWhenIdle(std::shared_ptr<void const> owner, int device, std::span<std::span<std::byte> const> ranges,
    std::optional<std::chrono::milliseconds> timeout = std::nullopt) noexcept;

} // namespace tensorhold::detail::sharing
