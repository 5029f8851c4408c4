#include "standin/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <span>

namespace tensorhold::standin
{
namespace
{

constexpr std::size_t kLargestReservation = std::size_t{1} << 46;
constexpr int kReserveFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

//! Sizes by address.
auto& reservations()
{
    return immortal<std::map<CUdeviceptr, std::size_t>>();
}

void rule(bool holds, CUdeviceptr address, std::size_t bytes, char const* breach)
{
    if (!holds)
    {
        violate(CUDA_ERROR_INVALID_VALUE, describeRange(address, bytes) + ' ' + breach);
    }
}

bool isInOneReservation(CUdeviceptr address, std::size_t bytes)
{
    auto const next = reservations().upper_bound(address);
    if (next == reservations().begin())
    {
        return false;
    }
    auto const [start, size] = *std::prev(next);
    return address - start < size && bytes <= size - (address - start);
}

Device& deviceFor(CUmemAllocationProp const* properties)
{
    need(properties != nullptr && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    auto& device = deviceAt(properties->location);
    need(device.virtualMemory, CUDA_ERROR_NOT_SUPPORTED);
    auto const fabric = settings().fabric != Settings::kABSENT ? CU_MEM_HANDLE_TYPE_FABRIC : CU_MEM_HANDLE_TYPE_NONE;
    need((properties->requestedHandleTypes & ~(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | fabric)) == 0,
        CUDA_ERROR_NOT_SUPPORTED);
    return device;
}

//! Refuses unless the range is exactly a run of mappings.
std::vector<Region*> wholeMappings(CUdeviceptr address, std::size_t bytes)
{
    std::vector<Region*> run;
    auto next = address;
    do
    {
        auto* const region = regionAt(next);
        rule(region != nullptr && region->kind == Region::Kind::kMAPPING, address, bytes, "are not all mapped");
        rule(region->address == next && region->end() - address <= bytes, address, bytes, "cover part of a mapping");
        run.push_back(region);
        next = region->end();
    } while (next - address < bytes);
    return run;
}

Page& pageOf(Region const& mapping)
{
    return *static_cast<Page*>(mapping.owner.get());
}

void setAccess(Region& mapping, int device, CUmemAccess_flags flags)
{
    bool const reads = flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
    bool const writes = flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    // Driver 580 accepts such a change, and then never maps the page again.
    rule(pageOf(mapping).leadMapping != 0 || (mapping.readers[device] == reads && mapping.writers[device] == writes),
        mapping.address, mapping.bytes, "change their access after the page's first mapping has gone");
    mapping.readers[device] = reads;
    mapping.writers[device] = writes;
}

CUdeviceptr reserve(std::size_t bytes, std::size_t alignment)
{
    need(bytes <= kLargestReservation && alignment <= kLargestReservation, CUDA_ERROR_OUT_OF_MEMORY);
    void* const padded = mmap(nullptr, bytes + alignment, PROT_NONE, kReserveFlags, -1, 0);
    need(padded != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    auto const address = roundUp(toAddress(padded), alignment);
    auto const lead = address - toAddress(padded);
    if (lead > 0)
    {
        munmap(padded, lead);
    }
    munmap(toPointer(address + bytes), alignment - lead);
    reservations().emplace(address, bytes);
    ++live().reservations;
    return address;
}

} // namespace

bool isReserved(CUdeviceptr address)
{
    return isInOneReservation(address, 1);
}

} // namespace tensorhold::standin

using namespace tensorhold::standin;

CUresult cuMemGetAllocationGranularity(
    std::size_t* granularity, CUmemAllocationProp const* properties, CUmemAllocationGranularity_flags /*option*/)
{
    return call(
        [&]
        {
            deviceFor(properties);
            out(granularity) = kGranularity;
        });
}

//! Ignores the hint, as the driver may.
CUresult cuMemAddressReserve(
    CUdeviceptr* address, std::size_t bytes, std::size_t alignment, CUdeviceptr hint, unsigned long long flags)
{
    return call(
        [&]
        {
            need(flags == 0 && (alignment & (alignment - 1)) == 0 && hint % getpagesize() == 0);
            rule(bytes > 0 && bytes % kGranularity == 0, hint, bytes, "are not a multiple of the granularity");
            out(address) = reserve(bytes, std::max(alignment, kGranularity));
        });
}

CUresult cuMemAddressFree(CUdeviceptr address, std::size_t bytes)
{
    return call(
        [&]
        {
            auto const found = reservations().find(address);
            rule(found != reservations().end() && found->second == bytes, address, bytes,
                "are not one whole reservation");
            rule(!overlapsRegion(address, bytes), address, bytes, "still hold a mapping");
            munmap(toPointer(address), bytes);
            reservations().erase(found);
            --live().reservations;
        });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes, CUmemAllocationProp const* properties,
    unsigned long long flags)
{
    return call(
        [&]
        {
            auto& device = deviceFor(properties);
            need(flags == 0);
            rule(bytes > 0 && bytes % kGranularity == 0, 0, bytes, "are not a multiple of the granularity");
            auto const types = properties->requestedHandleTypes;
            // As for a process without an IMEX channel.
            need((types & CU_MEM_HANDLE_TYPE_FABRIC) == 0 || settings().fabric == Settings::kPRESENT,
                CUDA_ERROR_NOT_PERMITTED);
            bool const wantsRdma = properties->allocFlags.gpuDirectRDMACapable != 0;
            need(!wantsRdma || settings().rdma != Settings::kABSENT, CUDA_ERROR_INVALID_DEVICE);
            auto page = std::make_shared<Page>(device, bytes, (types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0);
            page->isRdmaCapable = wantsRdma;
            page->handleTypes = types;
            out(handle) = pages().add(std::move(page));
        });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address)
{
    return call(
        [&]
        {
            auto const* const mapping = regionAt(toAddress(address));
            need(mapping != nullptr && mapping->kind == Region::Kind::kMAPPING);
            out(handle) = pages().add(std::static_pointer_cast<Page>(mapping->owner));
        });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle)
{
    return call(
        [&]
        {
            auto const& page = *pages().find(handle);
            out(properties) = {CU_MEM_ALLOCATION_TYPE_PINNED, page.handleTypes,
                {CU_MEM_LOCATION_TYPE_DEVICE, page.device->ordinal}, nullptr, {}};
            properties->allocFlags.gpuDirectRDMACapable = page.isRdmaCapable ? 1 : 0;
        });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return call([&] { pages().take(handle); });
}

CUresult cuMemMap(CUdeviceptr address, std::size_t bytes, std::size_t offset, CUmemGenericAllocationHandle handle,
    unsigned long long flags)
{
    return call(
        [&]
        {
            auto const& page = pages().find(handle);
            need(flags == 0);
            rule(offset == 0 && bytes == page->bytes, address, bytes, "are not the whole of the handle");
            bool const isMulticast = page->teamSize != 0;
            rule(address % (isMulticast ? kMulticastGranularity : kGranularity) == 0, address, bytes,
                "are not aligned to the granularity");
            rule(isInOneReservation(address, bytes), address, bytes, "are not inside a reservation");
            rule(!overlapsRegion(address, bytes), address, bytes, "are already mapped");
            if (isMulticast)
            {
                needWholeTeam(*page);
            }
            need(
                mmap(toPointer(address), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, page->file->descriptor, page->offset)
                    != MAP_FAILED,
                CUDA_ERROR_OUT_OF_MEMORY);
            regions().emplace(address, Region{Region::Kind::kMAPPING, address, bytes, page->device, page, isMulticast});
            page->leadMapping = page->leadMapping != 0 ? page->leadMapping : address;
            ++live().mappings;
        });
}

//! Does not wait for queued work.
CUresult cuMemUnmap(CUdeviceptr address, std::size_t bytes)
{
    return call(
        [&]
        {
            auto const run = wholeMappings(address, bytes);
            need(mmap(toPointer(address), bytes, PROT_NONE, kReserveFlags | MAP_FIXED, -1, 0) != MAP_FAILED,
                CUDA_ERROR_OUT_OF_MEMORY);
            for (auto const* const mapping : run)
            {
                auto& lead = pageOf(*mapping).leadMapping;
                lead = lead == mapping->address ? 0 : lead;
            }
            regions().erase(regions().find(address), regions().lower_bound(address + bytes));
            live().mappings -= run.size();
        });
}

CUresult cuMemSetAccess(CUdeviceptr address, std::size_t bytes, CUmemAccessDesc const* grants, std::size_t count)
{
    return call(
        [&]
        {
            need(grants != nullptr && count > 0);
            auto const run = wholeMappings(address, bytes);
            need(run.front()->isMulticast || mprotect(toPointer(address), bytes, PROT_READ | PROT_WRITE) == 0,
                CUDA_ERROR_OUT_OF_MEMORY);
            for (auto const& grant : std::span{grants, count})
            {
                auto const& device = deviceAt(grant.location);
                need(device.virtualMemory, CUDA_ERROR_NOT_SUPPORTED);
                for (auto* const mapping : run)
                {
                    need(mapping->isMulticast || device.hasPathTo(*mapping->device), CUDA_ERROR_INVALID_DEVICE);
                    // As on WSL2, where creating and mapping such a page succeed.
                    need(!pageOf(*mapping).isRdmaCapable || settings().rdma != Settings::kFAULTY, CUDA_ERROR_UNKNOWN);
                    setAccess(*mapping, device.ordinal, grant.flags);
                }
            }
        });
}

CUresult cuMemGetAccess(unsigned long long* flags, CUmemLocation const* location, CUdeviceptr address)
{
    return call(
        [&]
        {
            auto const* const mapping = regionAt(address);
            need(location != nullptr && mapping != nullptr && mapping->kind == Region::Kind::kMAPPING);
            auto const device = deviceAt(*location).ordinal;
            auto const reading
                = mapping->readers[device] ? CU_MEM_ACCESS_FLAGS_PROT_READ : CU_MEM_ACCESS_FLAGS_PROT_NONE;
            out(flags) = mapping->writers[device] ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : reading;
        });
}
