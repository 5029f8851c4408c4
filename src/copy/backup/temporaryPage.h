#pragma once

#include "device/driver.h"
#include "device/pageSource.h"

namespace tensorhold
{

//! GPU memory straight from the driver, for a scope. Unlike a pool's block it leaves nothing reserved and needs no room
//! under a limit, and unlike cuMemFree its end waits for no stream. No work may use it by then. The device must
//! have virtual memory.
class TemporaryPage
{
public:
    TemporaryPage(int device, std::size_t bytes);
    TemporaryPage(TemporaryPage const&) = delete;
    TemporaryPage& operator=(TemporaryPage const&) = delete;
    ~TemporaryPage();

    [[nodiscard]] std::byte* get() const noexcept
    {
        return static_cast<std::byte*>(toPointer(mAddress));
    }

private:
    void release() noexcept;

    std::unique_ptr<PageSource> mSource;
    std::size_t mSize;
    PageHandle mHandle;
    std::uintptr_t mAddress{};
    bool mIsMapped{};
};

} // namespace tensorhold
