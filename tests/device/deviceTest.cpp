#include "tensorhold/device/device.h"

#include "support/expect.h"
#include "support/gpu.h"
#include "tensorhold/core/error.h"

#include <thread>

namespace tensorhold::test
{
namespace
{

CUcontext currentContext()
{
    CUcontext context{};
    require(cuCtxGetCurrent(&context));
    return context;
}

CUcontext primaryContextOf(int device)
{
    CUcontext context{};
    require(cuDevicePrimaryCtxRetain(&context, device));
    return context;
}

TEST(Device, CountIsTheDrivers)
{
    EXPECT_EQ(common::getDeviceCount(), deviceCount());
}

TEST(Device, SelectionIsSharedWithOtherCudaCode)
{
    for (int device = 0; device < deviceCount(); ++device)
    {
        common::setDevice(device);
        EXPECT_EQ(currentContext(), primaryContextOf(device));
    }
    for (int device = 0; device < deviceCount(); ++device)
    {
        require(cuCtxSetCurrent(primaryContextOf(device)));
        EXPECT_EQ(common::getDevice(), device);
    }
}

TEST(Device, AThreadWithoutAContextGetsDeviceZero)
{
    common::setDevice(deviceCount() - 1);
    std::jthread{[]
        {
            EXPECT_EQ(currentContext(), nullptr);
            EXPECT_EQ(common::getDevice(), 0);
            EXPECT_EQ(currentContext(), primaryContextOf(0));
        }}
        .join();
    EXPECT_EQ(common::getDevice(), deviceCount() - 1);
}

TEST(Device, AnUnknownOneIsRefusedWithTheRange)
{
    auto const range = "0 to " + std::to_string(deviceCount() - 1);
    EXPECT_THROW_WITH(common::setDevice(-1), Error, "setDevice", "device -1", range);
    EXPECT_THROW_WITH(common::setDevice(deviceCount()), Error, "device " + std::to_string(deviceCount()), range);
    EXPECT_EQ(common::getDevice(), 0);
}

} // namespace
} // namespace tensorhold::test
