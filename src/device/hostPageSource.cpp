#include "core/fail.h"
#include "device/driver.h"
#include "device/memoryFile.h"
#include "device/pageSource.h"
#include "tensorhold/core/byteSize.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <vector>

namespace tensorhold
{
namespace
{

constexpr int kPlaceholder = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

//! A page's handle is its offset in the file.
class HostPageSource final : public PageSource
{
public:
    HostPageSource()
        : mFile{memfd_create("tensorhold", MFD_CLOEXEC)}
    {
        checkSystem(mFile >= 0, "memfd_create", 0);
    }

    HostPageSource(HostPageSource const&) = delete;
    HostPageSource& operator=(HostPageSource const&) = delete;

    ~HostPageSource() override
    {
        close(mFile);
    }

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
        void* const start = mmap(nullptr, padded, PROT_NONE, kPlaceholder, -1, 0);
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
        auto& holes = mHoles[size];
        if (holes.empty())
        {
            growMemoryFile(mFile, mFileSize + size);
            holes.push_back(mFileSize);
            mFileSize += size;
        }
        auto const page = holes.back();
        holes.pop_back();
        mCreatedBytes += size;
        return page;
    }

    void release(PageHandle page, std::size_t size) override
    {
        constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
        checkSystem(
            fallocate(mFile, kPunch, static_cast<off_t>(page), static_cast<off_t>(size)) == 0, "fallocate", size);
        mHoles[size].push_back(page);
        mCreatedBytes -= size;
    }

    void map(std::uintptr_t address, std::size_t size, PageHandle page) override
    {
        void* const mapped = mmap(
            toPointer(address), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, mFile, static_cast<off_t>(page));
        checkSystem(mapped != MAP_FAILED, "mapping a page: mmap", size);
    }

    void grantAccess(std::uintptr_t /*address*/, std::size_t /*size*/) override {}

    void unmap(std::uintptr_t address, std::size_t size) override
    {
        void* const placeholder = mmap(toPointer(address), size, PROT_NONE, kPlaceholder | MAP_FIXED, -1, 0);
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

    int mFile;
    std::size_t mFileSize{};
    std::size_t mCreatedBytes{};
    std::map<std::size_t, std::vector<PageHandle>> mHoles; //!< Released pages, by size.
};

} // namespace

std::unique_ptr<PageSource> PageSource::forHost()
{
    return std::make_unique<HostPageSource>();
}

} // namespace tensorhold
