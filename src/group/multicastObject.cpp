#include "group/multicastObject.h"

#include "core/sizeMath.h"
#include "device/call.h"

namespace tensorhold::detail::sharing
{
namespace
{

CUmulticastObjectProp propertiesOf(std::size_t ranks, std::size_t bytes)
{
    return {static_cast<unsigned int>(ranks), bytes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0};
}

std::size_t askGranularity(int device, CUmulticastObjectProp const& properties, CUmulticastGranularity_flags which)
{
    std::size_t granularity{};
    callOn(device, "cuMulticastGetGranularity", driver().multicastGetGranularity, &granularity, &properties, which);
    return granularity;
}

} // namespace

std::size_t MulticastObject::getGranularity(int device, std::size_t ranks, std::size_t bytes)
{
    return askGranularity(device, propertiesOf(ranks, bytes), CU_MULTICAST_GRANULARITY_MINIMUM);
}

std::unique_ptr<MulticastObject> MulticastObject::create(Collective& call, SharedRange const& page)
{
    auto const device = page.getDevice();
    auto const bytes = page.get().size();
    auto made = std::make_unique<MulticastObject>(device);
    auto& handle = made->mHandle;
    std::size_t alignment{};
    auto offers = call.ballot("create multicast",
        [&]() -> Ballot
        {
            made->mSource = PageSource::forSharing(device);
            // The object's size is rounded up to this alignment, which may be 512 MiB. The bound pages may be smaller.
            auto properties = propertiesOf(call.getRanks().size(), bytes);
            alignment = askGranularity(device, properties, CU_MULTICAST_GRANULARITY_RECOMMENDED);
            if (call.getIndex() != 0)
            {
                return {};
            }
            properties.size = roundUp(bytes, alignment);
            CUmemGenericAllocationHandle created{};
            callOn(device, "cuMulticastCreate", driver().multicastCreate, &created, &properties);
            handle = created;
            return {pack(properties.size), made->mSource->exportPage(created)};
        });
    // Binding and mapping block, without a timeout, until every device has been added. So that is voted on first.
    call.vote("join multicast",
        [&]
        {
            if (!handle)
            {
                handle = made->mSource->importPage(std::move(offers.front().descriptor), bytes);
            }
            callOn(device, "cuMulticastAddDevice", driver().multicastAddDevice, *handle, device);
        });
    call.vote("bind multicast",
        [&]
        {
            callOn(device, "cuMulticastBindMem", driver().multicastBindMem, *handle, 0, page.getPage(), 0, bytes, 0);
            made->mBoundBytes = bytes;
            auto const objectBytes = unpack<std::size_t>(offers.front().payload);
            made->mRange = std::make_unique<SharedRange>(device, objectBytes, alignment);
            made->mRange->append(*handle, objectBytes);
        });
    return made;
}

MulticastObject::MulticastObject(int device) noexcept
    : mDevice{device}
{
}

MulticastObject::~MulticastObject()
{
    if (mBoundBytes != 0)
    {
        cleanUp(
            [&] { callOn(mDevice, "cuMulticastUnbind", driver().multicastUnbind, *mHandle, mDevice, 0, mBoundBytes); });
    }
    mRange.reset();
    if (mHandle)
    {
        cleanUp([&] { mSource->release(*mHandle, mBoundBytes); });
    }
}

} // namespace tensorhold::detail::sharing
