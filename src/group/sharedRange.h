#pragma once

#include "core/descriptor.h"
#include "device/pageSource.h"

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

//! For a page of a GPU, or a multicast object.
[[nodiscard]] Descriptor exportHandle(int device, PageHandle handle);
//! Throws Error, with what to do, for a descriptor that did not arrive.
[[nodiscard]] PageHandle importHandle(int device, Descriptor const& descriptor);

//! Addresses that are filled, from the front, with pages that processes share. Device -1 is the host. Its end does not
//! wait for work that uses it.
class SharedRange
{
public:
    //! What sizes are multiples of. Throws Error if the device cannot share memory.
    [[nodiscard]] static std::size_t getGranularity(int device);

    //! One new page, of zeros. On a full GPU it trims the process's pool first.
    [[nodiscard]] static std::unique_ptr<SharedRange> create(int device, std::size_t bytes);

    //! Maps nothing yet. An `alignment` of 0 is the driver's own.
    SharedRange(int device, std::size_t bytes, std::size_t alignment = 0);
    SharedRange(SharedRange const&) = delete;
    SharedRange& operator=(SharedRange const&) = delete;
    ~SharedRange();

    //! These two map a whole page. The range is usable once it is full.
    void append(Descriptor const& page, std::size_t bytes);
    void append(PageHandle page, std::size_t bytes);

    //! These two are for a range from `create`, the second only on a GPU.
    [[nodiscard]] Descriptor exportPage() const;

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
    //! Throws Error unless `bytes` more fit.
    [[nodiscard]] std::byte* getNext(std::size_t bytes) const;

    int mDevice;
    std::span<std::byte> mRange;
    std::size_t mFilled{};
    std::vector<std::span<std::byte>> mMappings; //!< Only on a GPU.
    std::optional<PageHandle> mPage;
    Descriptor mFile;
};

//! Drops `owner` once all work on `device` is done, and the graphs that hold a copy of ours within `ranges` are gone.
//! Blocks the host for the former, unless a capture is in progress. Past `timeout`, it leaks `owner` with a message.
void dropWhenIdle(std::shared_ptr<void const> owner, int device, std::span<std::span<std::byte> const> ranges,
    std::optional<std::chrono::milliseconds> timeout = std::nullopt) noexcept;

} // namespace tensorhold::detail::sharing
