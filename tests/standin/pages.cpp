#include "standin/pages.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace tensorhold::standin
{
namespace
{

constexpr off_t kRecordBytes = 64 << 10;

auto& files()
{
    return immortal<std::map<ino_t, std::weak_ptr<PageFile>>>();
}

ino_t inodeOf(int descriptor)
{
    struct stat status = {};
    need(fstat(descriptor, &status) == 0);
    return status.st_ino;
}

std::shared_ptr<PageFile> addFile(int descriptor)
{
    auto file = std::make_shared<PageFile>(descriptor);
    files()[file->inode] = file;
    return file;
}

//! Opens the same file again, so that the result has a position and locks of its own.
int reopen(int descriptor)
{
    auto const opened = open(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), O_RDWR | O_CLOEXEC);
    need(opened >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    return opened;
}

struct OwnFile
{
    std::shared_ptr<PageFile> file = addFile(memfd_create("stand-in pages", MFD_CLOEXEC));
    off_t size = 0;
};

} // namespace

PageFile::PageFile(int opened)
    : descriptor{opened}
    , inode{inodeOf(opened)}
{
}

PageFile::~PageFile()
{
    close(descriptor);
}

std::shared_ptr<PageFile> PageFile::find(ino_t identity)
{
    return files()[identity].lock();
}

unsigned int PageRecord::countAdded() const noexcept
{
    return static_cast<unsigned int>(std::ranges::count_if(members, &Member::isAdded));
}

Page::Page(Device& owner, std::size_t size, bool exportable, unsigned int team)
    : file{immortal<OwnFile>().file}
    , offset{immortal<OwnFile>().size + kRecordBytes}
    , device{&owner}
    , bytes{size}
    , teamSize{team}
    , isExportable{exportable}
{
    auto const memory = teamSize == 0 ? bytes : 0;
    need(memory <= device->freeBytes(), CUDA_ERROR_OUT_OF_MEMORY);
    immortal<OwnFile>().size = offset + static_cast<off_t>(bytes);
    need(ftruncate(file->descriptor, immortal<OwnFile>().size) == 0, CUDA_ERROR_OUT_OF_MEMORY);
    device->takeMemory(memory);
    ++live().pages;
    live().pageBytes += bytes;
}

Page::Page(int descriptor)
    : file{PageFile::find(inodeOf(descriptor))}
    , offset{lseek(descriptor, 0, SEEK_CUR)}
    , isImported{true}
    , hasRecord{true}
{
    need(offset >= kRecordBytes);
    file = file ? file : addFile(reopen(descriptor));
    withRecord(
        [this](PageRecord& record)
        {
            if (record.holders == 0)
            {
                violate(CUDA_ERROR_INVALID_VALUE, "the exporter let go of its handle before the import");
            }
            device = &deviceAt(record.device);
            bytes = record.bytes;
            teamSize = record.teamSize;
            ++record.holders;
        });
    ++live().pages;
    live().pageBytes += bytes;
}

Page::~Page()
{
    if (bindings != 0)
    {
        recordViolation("memory or a multicast object was freed while it was bound");
    }
    bool isLast = true;
    if (hasRecord)
    {
        withRecord([&](PageRecord& record) { isLast = --record.holders == 0; });
    }
    if (isLast)
    {
        fallocate(file->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset - kRecordBytes,
            kRecordBytes + static_cast<off_t>(bytes));
    }
    device->usedBytes -= isImported || teamSize != 0 ? 0 : bytes;
    --live().pages;
    live().pageBytes -= bytes;
}

void Page::withRecord(std::function<void(PageRecord&)> const& action)
{
    flock(file->descriptor, LOCK_EX);
    std::shared_ptr<void> const unlock{nullptr, [this](void*) { flock(file->descriptor, LOCK_UN); }};
    PageRecord record{};
    if (std::exchange(hasRecord, true))
    {
        need(pread(file->descriptor, &record, sizeof(record), offset - kRecordBytes) == sizeof(record));
    }
    else
    {
        record = {bytes, device->ordinal, 1, teamSize, {}};
    }
    action(record);
    need(pwrite(file->descriptor, &record, sizeof(record), offset - kRecordBytes) == sizeof(record));
}

Handles<CUmemGenericAllocationHandle, Page>& pages()
{
    return immortal<Handles<CUmemGenericAllocationHandle, Page>>();
}

} // namespace tensorhold::standin

using namespace tensorhold::standin;

CUresult cuMemExportToShareableHandle(
    void* result, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type, unsigned long long flags)
{
    return call(
        [&]
        {
            auto& page = *pages().find(handle);
            need(flags == 0 && result != nullptr);
            if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || !page.isExportable)
            {
                violate(CUDA_ERROR_INVALID_VALUE, "that type of handle was not requested at creation");
            }
            page.withRecord([](PageRecord& /*record*/) {});
            auto const descriptor = reopen(page.file->descriptor);
            lseek(descriptor, page.offset, SEEK_SET);
            *static_cast<int*>(result) = descriptor;
        });
}

CUresult cuMemImportFromShareableHandle(
    CUmemGenericAllocationHandle* handle, void* descriptor, CUmemAllocationHandleType type)
{
    return call(
        [&]
        {
            need(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && toAddress(descriptor) <= INT32_MAX);
            out(handle) = pages().add(std::make_shared<Page>(static_cast<int>(toAddress(descriptor))));
        });
}
