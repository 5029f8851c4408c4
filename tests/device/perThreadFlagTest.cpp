// Compiled as under `nvcc --default-stream per-thread`, and linked with sources that are not.

#include "tensorhold/device/cudaStream.h"

#include <gtest/gtest.h>

namespace tensorhold::test
{
namespace
{

TEST(PerThreadFlag, MakesNullTheThreadsOwnStream)
{
    EXPECT_EQ(StreamRef{}.get(), cudaStreamPerThread);
    EXPECT_EQ(StreamRef{nullptr}.get(), cudaStreamPerThread);
    EXPECT_EQ(CudaStream{nullptr}.get(), cudaStreamPerThread);
}

TEST(PerThreadFlag, LeavesOtherStreamsAlone)
{
    CudaStream const stream;
    EXPECT_EQ(StreamRef{stream.get()}.get(), stream.get());
    EXPECT_EQ(CudaStream{stream.get()}.get(), stream.get());
    EXPECT_EQ(StreamRef{cudaStreamLegacy}.get(), cudaStreamLegacy);
}

} // namespace
} // namespace tensorhold::test
