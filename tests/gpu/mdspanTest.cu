#include "tensorhold/tensor/genericTensor.h"
#include "tensorhold/tensor/mdspanCast.h"
#include "tensorhold/tensor/tensorView.h"

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <vector>

namespace tensorhold
{
namespace
{

template <typename Span>
__global__ void writeCoordinates(Span span)
{
    span(blockIdx.x, threadIdx.x) = static_cast<int>(10 * (blockIdx.x + 1) + threadIdx.x);
}

TEST(MdspanCast, GoesToAKernelByValue)
{
    auto const tensor = std::make_shared<StaticDeviceTensor>(ITensor::makeShape({4, 3}), DataType::kINT32);
    ASSERT_EQ(cudaMemset(tensor->data(), 0, tensor->getSizeInBytes()), cudaSuccess);
    writeCoordinates<<<2, 3>>>(mdspanCast<int, 2>(*ITensor::slice(tensor, 1, 2)));

    std::vector<int> values(tensor->getSize());
    ASSERT_EQ(cudaMemcpy(values.data(), tensor->data(), tensor->getSizeInBytes(), cudaMemcpyDeviceToHost), cudaSuccess);
    EXPECT_EQ(values, (std::vector<int>{0, 0, 0, 10, 11, 12, 20, 21, 22, 0, 0, 0}));
}

} // namespace
} // namespace tensorhold
