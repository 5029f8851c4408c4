// An NVTX tool that prints each range to standard error, as "[name" and "]".

#include <nvtx3/nvToolsExt.h>

#include <cstdio>

namespace
{

int push(nvtxDomainHandle_t /*domain*/, nvtxEventAttributes_t const* attributes)
{
    return std::fprintf(stderr, "[%s", attributes->message.ascii);
}

int pop(nvtxDomainHandle_t /*domain*/)
{
    return std::fputs("]", stderr);
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name
extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t getTable)
{
    NvtxFunctionTable table{};
    unsigned int size{};
    static_cast<NvtxExportTableCallbacks const*>(getTable(NVTX_ETID_CALLBACKS))
        ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(&push);
    *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(&pop);
    return 1;
}
