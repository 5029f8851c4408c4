#include "support/expect.h"
#include "tensorhold/tensor/genericTensor.h"

#include <vector>

namespace tensorhold
{
namespace
{

TEST(WithoutAGpu, EveryAddressIsHostMemory)
{
    std::vector<float> values(6);
    EXPECT_EQ(IBuffer::memoryType(values.data()), MemoryType::kCPU);
    EXPECT_EQ(IBuffer::memoryType(nullptr), MemoryType::kCPU);
    auto const row = ITensor::at(ITensor::wrap(values, ITensor::makeShape({2, 3})), {1});
    EXPECT_EQ(row->data(), &values[3]);
    EXPECT_EQ(row->getMemoryType(), MemoryType::kCPU);
    EXPECT_EQ(row->getDevice(), -1);
}

TEST(WithoutAGpu, OnlyHostTensorsCanAllocate)
{
    EXPECT_EQ(HostTensor(ITensor::makeShape({2, 3}), DataType::kHALF).getSizeInBytes(), 12);
    StaticDeviceTensor tensor{DataType::kHALF};
    EXPECT_THROW(tensor.resize(6), Error);
    EXPECT_EQ(tensor.getSize(), 0);
}

} // namespace
} // namespace tensorhold
