#include "tensorhold/detail/interop/driverResult.h"

#include "core/fail.h"
#include "device/driver.h"

namespace tensorhold::detail
{

void checkDriverResult(int result, char const* call, char const* file, std::size_t line)
{
    if (result == CUDA_SUCCESS)
    {
        return;
    }
    auto const operation = formatText("{} ({}:{})", call, file, line);
    if (auto const& status = driverStatus(); status.deviceCount == 0)
    {
        fail("{}: CUDA error {}; no GPU is available: {}", operation, result, status.detail);
    }
    throwDriverError(static_cast<CUresult>(result), operation);
}

} // namespace tensorhold::detail
