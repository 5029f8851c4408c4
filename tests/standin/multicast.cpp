// Multicast objects, by the rules of cuda.h. Each device has at most one binding to an object.

#include "standin/pages.h"

#include <unistd.h>

namespace tensorhold::standin
{
namespace
{

constexpr std::size_t kRecommendedGranularity = 4 * kMulticastGranularity;

void rule(bool holds, char const* breach)
{
    if (!holds)
    {
        violate(CUDA_ERROR_INVALID_VALUE, breach);
    }
}

void checkProperties(CUmulticastObjectProp const* properties)
{
    need(settings().multicast != Settings::kABSENT, CUDA_ERROR_NOT_SUPPORTED);
    need(properties != nullptr);
    rule(properties->flags == 0, "flags must be 0");
    rule(properties->numDevices >= 2, "a team has at least 2 devices");
}

Page& objectOf(CUmemGenericAllocationHandle handle)
{
    auto& object = *pages().find(handle);
    rule(object.teamSize != 0, "the handle is not a multicast object");
    return object;
}

} // namespace

void needWholeTeam(Page& object)
{
    object.withRecord([](PageRecord const& record)
        { rule(record.countAdded() == record.teamSize, "this would block until every device has been added"); });
}

void forEachReplica(Device const& user, CUdeviceptr address, std::size_t bytes, std::function<void(void*)> const& visit)
{
    auto const* const region = regionAt(address);
    rule(region != nullptr && region->isMulticast, "multimem needs a multicast address");
    rule(region->writers[user.ordinal], "the device has no access to the multicast address");
    auto const offset = address - region->address;
    static_cast<Page*>(region->owner.get())
        ->withRecord(
            [&](PageRecord const& record)
            {
                std::vector<std::byte> replica(bytes);
                for (auto const& member : record.members)
                {
                    bool const isCutOff
                        = settings().multicast == Settings::kFAULTY && &member != &record.members[user.ordinal];
                    if (!member.isAdded || isCutOff)
                    {
                        continue;
                    }
                    auto const file = PageFile::find(member.file);
                    rule(file && offset >= member.offset && offset + bytes <= member.offset + member.bytes,
                        "multimem reaches bytes that not every device has bound");
                    auto const position = member.page + static_cast<off_t>(offset - member.offset);
                    auto const size = static_cast<ssize_t>(bytes);
                    need(pread(file->descriptor, replica.data(), bytes, position) == size);
                    visit(replica.data());
                    need(pwrite(file->descriptor, replica.data(), bytes, position) == size);
                }
            });
}

} // namespace tensorhold::standin

using namespace tensorhold::standin;

CUresult cuMulticastGetGranularity(
    std::size_t* granularity, CUmulticastObjectProp const* properties, CUmulticastGranularity_flags option)
{
    return call(
        [&]
        {
            checkProperties(properties);
            out(granularity)
                = option == CU_MULTICAST_GRANULARITY_MINIMUM ? kMulticastGranularity : kRecommendedGranularity;
        });
}

CUresult cuMulticastCreate(CUmemGenericAllocationHandle* handle, CUmulticastObjectProp const* properties)
{
    return call(
        [&]
        {
            checkProperties(properties);
            rule(properties->size > 0 && properties->size % kMulticastGranularity == 0,
                "the size is not a multiple of the granularity");
            out(handle) = pages().add(std::make_shared<Page>(currentDevice(), properties->size,
                properties->handleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, properties->numDevices));
        });
}

CUresult cuMulticastAddDevice(CUmemGenericAllocationHandle handle, CUdevice device)
{
    return call(
        [&]
        {
            objectOf(handle).withRecord(
                [&](PageRecord& record)
                {
                    auto& member = record.members[deviceAt(device).ordinal];
                    rule(!member.isAdded, "the device has been added already");
                    rule(record.countAdded() < record.teamSize, "the team is full");
                    member.isAdded = true;
                });
        });
}

CUresult cuMulticastBindMem(CUmemGenericAllocationHandle handle, std::size_t offset,
    CUmemGenericAllocationHandle memoryHandle, std::size_t memoryOffset, std::size_t bytes, unsigned long long flags)
{
    return call(
        [&]
        {
            auto& object = objectOf(handle);
            auto const& memory = pages().find(memoryHandle);
            rule(flags == 0, "flags must be 0");
            rule(memory->teamSize == 0, "the memory is a multicast object");
            rule(memory->isExportable || !object.isExportable, "a shareable object binds only shareable memory");
            rule(bytes > 0 && (offset | memoryOffset | bytes) % kMulticastGranularity == 0,
                "a size or offset is not a multiple of the granularity");
            rule(offset + bytes <= object.bytes && memoryOffset + bytes <= memory->bytes,
                "the binding passes the end of the object or the memory");
            needWholeTeam(object);
            object.withRecord(
                [&](PageRecord& record)
                {
                    auto& member = record.members[memory->device->ordinal];
                    rule(member.isAdded, "the memory's device is not in the team");
                    rule(member.bytes == 0, "the device has a binding already");
                    member
                        = {true, memory->file->inode, memory->offset + static_cast<off_t>(memoryOffset), offset, bytes};
                });
            object.bound[memory->device->ordinal] = memory;
            ++object.bindings;
            ++memory->bindings;
            ++live().bindings;
        });
}

CUresult cuMulticastUnbind(CUmemGenericAllocationHandle handle, CUdevice device, std::size_t offset, std::size_t bytes)
{
    return call(
        [&]
        {
            auto& object = objectOf(handle);
            object.withRecord(
                [&](PageRecord& record)
                {
                    auto& member = record.members[deviceAt(device).ordinal];
                    rule(bytes > 0 && member.offset == offset && member.bytes == bytes,
                        "the offset and size are not those of the bind");
                    member.bytes = 0;
                });
            if (auto const memory = object.bound[device].lock())
            {
                --memory->bindings;
            }
            --object.bindings;
            --live().bindings;
        });
}
