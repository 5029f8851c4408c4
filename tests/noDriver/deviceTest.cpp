#include "tensorhold/device/device.h"

#include "support/expect.h"
#include "tensorhold/core/error.h"
#include "tensorhold/device/cudaStream.h"

namespace tensorhold
{
namespace
{

TEST(DevicesWithoutAGpu, NumberZero)
{
    EXPECT_EQ(common::getDeviceCount(), 0);
}

TEST(DevicesWithoutAGpu, EachUseSaysWhyThereIsNone)
{
    EXPECT_THROW_WITH(common::getDevice(), Error, "no GPU is available: ");
    EXPECT_THROW_WITH(common::setDevice(0), Error, "setDevice", "no GPU is available: ");
    EXPECT_THROW_WITH(CudaStream{}, Error, "no GPU is available: ");
    EXPECT_THROW_WITH(CudaStream{nullptr}, Error, "no GPU is available: ");
    EXPECT_THROW_WITH(CudaStream(cudaStreamLegacy, 0), Error, "no GPU is available: ");
    EXPECT_THROW_WITH(CudaEvent{}, Error, "no GPU is available: ");
}

} // namespace
} // namespace tensorhold
