#pragma once

#include "tensorhold/group/ipcNvls.h"

namespace tensorrt_llm::runtime
{
using tensorhold::DeviceAllocationNvls;
using tensorhold::ipcNvlsAllocate;
using tensorhold::ipcNvlsFree;
using tensorhold::IpcNvlsHandle;
using tensorhold::ipcNvlsSupported;
} // namespace tensorrt_llm::runtime
