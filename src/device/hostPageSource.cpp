#include "core/fail.h"
#include "device/driver.h"
#include "device/memoryFile.h"
#include "device/pageSource.h"
#include "tensorhold/core/byteSize.h"

#include <sys/mman.h>

#include <algorithm>

namespace tensorhold
{
namespace
{

//! A mapping takes memory only where it is touched.
constexpr int kLazyPrivate = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

//! Each mapping is private memory, as the heap is, so a forked child gets a snapshot of it. The mappings of one page
//! therefore share no bytes, and a page is no more than a count. That is enough, because only free pages move, and no
//! queued work can reach a host page at its old address.
class HostPageSource final : public PageSource
{
public:
    [[nodiscard]] bool canMap() const noexcept override
    {
        return true;
    }

    [[nodiscard]] std::size_t getGranularity() const noexcept override
    {
        return kGranularity;
    }

    [[nodiscard]] std::size_t getCapacity() const noexcept override
    {
        return kCapacity;
    }

    [[nodiscard]] std::size_t getAvailable() const override
    {
        return kCapacity - std::min(kCapacity, mCreatedBytes);
    }

    std::uintptr_t reserve(std::size_t size) override
    {
        auto const padded = size + kGranularity;
        void* const start = mmap(nullptr, padded, PROT_NONE, kLazyPrivate, -1, 0);
        checkSystem(start != MAP_FAILED, "reserving addresses: mmap", size);
        auto const lead = -reinterpret_cast<std::uintptr_t>(start) % kGranularity;
        auto const address = reinterpret_cast<std::uintptr_t>(start) + lead;
        if (lead != 0)
        {
            munmap(start, lead);
        }
        munmap(toPointer(address + size), kGranularity - lead);
        return address;
    }

    void unreserve(std::uintptr_t address, std::size_t size) override
    {
        checkSystem(munmap(toPointer(address), size) == 0, "munmap", size);
    }

    PageHandle create(std::size_t size) override
    {
        mCreatedBytes += size;
        return {};
    }

    void release(PageHandle /*page*/, std::size_t size) override
    {
        mCreatedBytes -= size;
    }

    void map(std::uintptr_t address, std::size_t size, PageHandle /*page*/) override
    {
        checkSystem(mprotect(toPointer(address), size, PROT_READ | PROT_WRITE) == 0, "mapping a page: mprotect", size);
    }

    void vacate(std::uintptr_t address, std::size_t size) noexcept override
    {
        madvise(toPointer(address), size, MADV_DONTNEED);
    }

    void grantAccess(std::uintptr_t /*address*/, std::size_t /*size*/) override {}

    void unmap(std::uintptr_t address, std::size_t size) override
    {
        void* const placeholder = mmap(toPointer(address), size, PROT_NONE, kLazyPrivate | MAP_FIXED, -1, 0);
        checkSystem(placeholder != MAP_FAILED, "unmapping a page: mmap", size);
    }

    void addPeer(int peer) override
    {
        fail("DevicePool::enablePeerAccess: a pool of host pages cannot be opened to device {}", peer);
    }

private:
    static constexpr std::size_t kGranularity = 2 * kMiB;
    //! Not the machine's memory: a trace of a large GPU replays on a small host, since it touches no page.
    static constexpr std::size_t kCapacity = 1024 * kGiB;

    std::size_t mCreatedBytes{};
};

} // namespace

std::unique_ptr<PageSource> PageSource::forHost()
{
    return std::make_unique<HostPageSource>();
}

} // namespace tensorhold
