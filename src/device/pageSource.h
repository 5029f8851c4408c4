#pragma once

#include "core/descriptor.h"
#include "core/fail.h"

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tensorhold
{

using PageHandle = std::uint64_t;

//! Addresses and physical pages, obtained apart and joined by mapping. A call that throws has changed nothing.
//! Sizes and addresses are multiples of the granularity. Not thread-safe.
class PageSource
{
public:
    //! Pages of a GPU. They can be exported to another process where the device allows it.
    [[nodiscard]] static std::unique_ptr<PageSource> forDevice(int device);
    //! Private pages of the host, which take memory only once they are touched. A move does not keep their bytes.
    [[nodiscard]] static std::unique_ptr<PageSource> forHost();
    //! Pages that processes share: those of a GPU, or the host's for device -1. Throws Error if the device cannot
    //! share. On a GPU, the addresses that it reserves are aligned to `alignment` too.
    [[nodiscard]] static std::unique_ptr<PageSource> forSharing(int device, std::size_t alignment = 0);

    PageSource() = default;
    PageSource(PageSource const&) = delete;
    PageSource& operator=(PageSource const&) = delete;
    virtual ~PageSource() = default;

    //! False on a device without virtual memory. There a page's handle is its one address, at which it is usable from
    //! create to release, and nothing may be reserved, mapped or unmapped.
    [[nodiscard]] virtual bool canMap() const noexcept = 0;

    //! A power of two.
    [[nodiscard]] virtual std::size_t getGranularity() const noexcept = 0;

    //! The most that all pages could add up to, and the most that could be created now.
    [[nodiscard]] virtual std::size_t getCapacity() const noexcept = 0;
    [[nodiscard]] virtual std::size_t getAvailable() const = 0;

    [[nodiscard]] virtual std::uintptr_t reserve(std::size_t size) = 0;
    virtual void unreserve(std::uintptr_t address, std::size_t size) = 0;

    //! Throws OutOfMemory if the memory is not there.
    [[nodiscard]] virtual PageHandle create(std::size_t size) = 0;
    virtual void release(PageHandle page, std::size_t size) = 0;

    //! Maps a whole page, which may be mapped elsewhere too. It is usable after grantAccess.
    virtual void map(std::uintptr_t address, std::size_t size, PageHandle page) = 0;
    //! Opens a run of whole mappings to the owner and all peers.
    //!
    //! For a page that has had several mappings, make one and unmap none before this call. Driver 580 never maps a
    //! page again if its access changes after its first mapping has gone, and before it has a new one.
    virtual void grantAccess(std::uintptr_t address, std::size_t size) = 0;

    //! Says that the page has moved away from this mapping, which stays. Host pages give the memory behind it back.
    virtual void vacate(std::uintptr_t /*address*/, std::size_t /*size*/) noexcept {}

    //! Does not wait for work that uses the address.
    virtual void unmap(std::uintptr_t address, std::size_t size) = 0;

    //! Includes `peer` in every later grantAccess; without mapping, in all pages at once.
    virtual void addPeer(int peer) = 0;

    //! A descriptor through which another process can import the page. Any thread may call it at any time.
    [[nodiscard]] virtual Descriptor exportPage(PageHandle /*page*/) const
    {
        fail("these pages cannot be exported");
    }

    //! The result must be released like a created page. A mapping keeps the page even after that.
    [[nodiscard]] PageHandle importPage(Descriptor exported, std::size_t size)
    {
        if (!exported)
        {
            fail("a descriptor did not arrive, as happens at the limit on open files; raise `ulimit -n`");
        }
        return adopt(std::move(exported), size);
    }

private:
    [[nodiscard]] static std::unique_ptr<PageSource> forSharedHost();

    [[nodiscard]] virtual PageHandle adopt(Descriptor /*exported*/, std::size_t /*size*/)
    {
        fail("these pages cannot be imported");
    }
};

} // namespace tensorhold
