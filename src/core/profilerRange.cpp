#include "core/profilerRange.h"

#include <nvtx3/nvToolsExt.h>

namespace tensorhold
{
namespace
{

nvtxDomainHandle_t profilerDomain() noexcept
{
    static auto* const domain = nvtxDomainCreateA("tensorhold");
    return domain;
}

} // namespace

ProfilerRange::ProfilerRange(char const* name) noexcept
{
    nvtxEventAttributes_t attributes{};
    attributes.version = NVTX_VERSION;
    attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = name;
    nvtxDomainRangePushEx(profilerDomain(), &attributes);
}

ProfilerRange::~ProfilerRange()
{
    nvtxDomainRangePop(profilerDomain());
}

} // namespace tensorhold
