#include "core/fail.h"
#include "core/hostLimits.h"
#include "device/driver.h"
#include "device/pageSource.h"
#include "tensorhold/core/byteSize.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>

namespace tensorhold
{
namespace
{

//! A mapping takes memory only where it is touched.
constexpr int kLazyPrivate = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

//! Not OutOfMemory, which a pool would answer by making room, and then report as a lack of pages.
[[noreturn]] void failOutOfMappings(char const* name, std::size_t size)
{
    fail("{} of {} bytes: {}", name, size, kOutOfMappings);
}

//! Whether a call may split a mapping in three. Counting mappings is slow, so we count again only when the calls since
//! could have used up the room. Without room, an answer that need not be `isExact` also lasts for a few calls.
bool maySplitMapping(bool isExact)
{
    constexpr std::ptrdiff_t kLeastCalls = 128;
    static std::atomic<std::ptrdiff_t> callsLeft{kLeastCalls};
    static std::atomic<bool> hasRoom{true};
    if (--callsLeft < 0 || (isExact && !hasRoom))
    {
        auto const room = static_cast<std::ptrdiff_t>(readMappingRoom());
        callsLeft = std::max(room / 2, kLeastCalls);
        hasRoom = room != 0;
    }
    return hasRoom;
}

bool isAddressOpen(std::uintptr_t address)
{
    char byte{};
    iovec const to{&byte, 1};
    iovec const from{toPointer(address), 1};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
}

//! Throws the error in `errno` unless `succeeded`: OutOfMemory if memory ran out, else Error.
void checkSystem(bool succeeded, char const* name, std::size_t size)
{
    if (succeeded)
    {
        return;
    }
    auto const code = errno;
    if (code == ENOMEM && readMappingRoom() == 0)
    {
        failOutOfMappings(name, size);
    }
    auto const text = formatText("{} of {} bytes: {}", name, size, std::generic_category().message(code));
    if (code == ENOMEM || code == ENOSPC)
    {
        throw OutOfMemory{text};
    }
    throw Error{text};
}

//! Leaves the addresses reserved, with nothing behind them. False, with `errno` set, if that fails.
bool mapPlaceholder(std::uintptr_t address, std::size_t size)
{
    return mmap(toPointer(address), size, PROT_NONE, kLazyPrivate | MAP_FIXED, -1, 0) != MAP_FAILED;
}

//! Each mapping is private memory, as the heap is, so a forked child gets a snapshot of it. The mappings of one page
//! therefore share no bytes, and a page is no more than a count. That is enough, because only free pages move, and no
//! queued work can reach a host page at its old address.
class HostPageSource : public PageSource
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
        auto const granularity = getGranularity();
        auto const padded = size + granularity;
        void* const start = mmap(nullptr, padded, PROT_NONE, kLazyPrivate, -1, 0);
        checkSystem(start != MAP_FAILED, "reserving addresses: mmap", size);
        auto const lead = -reinterpret_cast<std::uintptr_t>(start) % granularity;
        auto const address = reinterpret_cast<std::uintptr_t>(start) + lead;
        if (lead != 0)
        {
            munmap(start, lead);
        }
        munmap(toPointer(address + size), granularity - lead);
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
        if (!maySplitMapping(true))
        {
            failOutOfMappings("mapping a page", size);
        }
        checkSystem(mprotect(toPointer(address), size, PROT_READ | PROT_WRITE) == 0, "mapping a page: mprotect", size);
    }

    void vacate(std::uintptr_t address, std::size_t size) noexcept override
    {
        madvise(toPointer(address), size, MADV_DONTNEED);
    }

    void grantAccess(std::uintptr_t /*address*/, std::size_t /*size*/) override {}

    void unmap(std::uintptr_t address, std::size_t size) override
    {
        // Without room for more mappings, a page in the middle of a run stays open. Its memory goes back all the same.
        bool const staysOpen = !maySplitMapping(false) && isAddressOpen(address - 1) && isAddressOpen(address + size);
        if (staysOpen || !mapPlaceholder(address, size))
        {
            checkSystem(madvise(toPointer(address), size, MADV_DONTNEED) == 0, "unmapping a page: madvise", size);
        }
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

//! Each page is a sealed memory file, and its handle is the file's descriptor.
class SharedHostPageSource final : public HostPageSource
{
public:
    [[nodiscard]] std::size_t getGranularity() const noexcept override
    {
        return static_cast<std::size_t>(getpagesize());
    }

    [[nodiscard]] std::size_t getCapacity() const noexcept override
    {
        struct sysinfo host = {};
        return sysinfo(&host) == 0 ? (host.totalram + host.totalswap) * host.mem_unit : SIZE_MAX;
    }

    [[nodiscard]] std::size_t getAvailable() const override
    {
        return getCapacity(); // A file takes memory only where it is touched.
    }

    PageHandle create(std::size_t size) override
    {
        // Past this limit, ftruncate would raise a signal.
        if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        {
            fail("host pages of {} bytes pass the limit of {} bytes on file sizes; raise `ulimit -f`", size,
                limit.rlim_cur);
        }
        Descriptor file{memfd_create("tensorhold shared", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
        checkSystem(static_cast<bool>(file), "memfd_create", size);
        checkSystem(ftruncate(file.get(), static_cast<off_t>(size)) == 0, "ftruncate", size);
        // A peer that shrank the file would kill those who have it mapped.
        checkSystem(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0, "sealing", size);
        return file.release();
    }

    void release(PageHandle page, std::size_t /*size*/) override
    {
        close(static_cast<int>(page));
    }

    void map(std::uintptr_t address, std::size_t size, PageHandle page) override
    {
        void* const mapped
            = mmap(toPointer(address), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, static_cast<int>(page), 0);
        checkSystem(mapped != MAP_FAILED, "mapping shared memory: mmap", size);
    }

    void unmap(std::uintptr_t address, std::size_t size) override
    {
        checkSystem(mapPlaceholder(address, size), "unmapping a page: mmap", size);
    }

    [[nodiscard]] Descriptor exportPage(PageHandle page) const override
    {
        Descriptor copy{fcntl(static_cast<int>(page), F_DUPFD_CLOEXEC, 0)};
        if (!copy)
        {
            fail("exporting memory: {}", std::generic_category().message(errno));
        }
        return copy;
    }

private:
    PageHandle adopt(Descriptor exported, std::size_t size) override
    {
        struct stat file = {};
        if (auto const seals = fcntl(exported.get(), F_GET_SEALS); seals < 0 || (seals & F_SEAL_SHRINK) == 0
            || fstat(exported.get(), &file) != 0 || static_cast<std::size_t>(file.st_size) != size)
        {
            fail("a descriptor is not that of a sealed memory file of {} bytes", size);
        }
        return exported.release();
    }
};

} // namespace

std::unique_ptr<PageSource> PageSource::forHost()
{
    return std::make_unique<HostPageSource>();
}

std::unique_ptr<PageSource> PageSource::forSharedHost()
{
    return std::make_unique<SharedHostPageSource>();
}

} // namespace tensorhold
