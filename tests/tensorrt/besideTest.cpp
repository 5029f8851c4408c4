// Tensorhold's own spellings, in a source whose DataType and Dims convert to TensorRT's.

#include "tensorhold/interop/dlpack.h"
#include "tensorhold/tensorhold.h"

#include <NvInferRuntime.h>
#include <gtest/gtest.h>

#include <unordered_set>

#ifndef TENSORHOLD_BESIDE_TENSORRT
#error "The include path has both sets of headers"
#endif

namespace tensorhold::test
{
namespace
{

TEST(BesideTensorRt, EveryTypeMeansToTheLibraryWhatItMeansHere)
{
    for (auto const& info : kDataTypes)
    {
        auto const tensor = BufferManager::cpu(Shape{2, {4, 2}}, info.type);
        EXPECT_STREQ(tensor->getDataTypeName(), info.name);
        EXPECT_EQ(tensor->getDataType(), info.type);
        EXPECT_EQ(tensor->getSizeInBytes(), info.bits);
    }
}

TEST(BesideTensorRt, StructsCrossToTheLibraryAndBack)
{
    auto const tensor = BufferManager::cpu(Dims{3, 16, 8, 4}, DataType::kDOUBLE);
    auto const ref = TensorRef::of(*tensor).permute({2, 0, 1}).select(1, 0);
    EXPECT_EQ(ref.type, DataType::kDOUBLE);
    EXPECT_EQ(ITensor::toString(ref.shape), "(4, 8)");
    EXPECT_EQ(toDLDataType(ref.type).bits, 64);
    EXPECT_EQ((std::ostringstream{} << Dims{} << Dims{-1} << ref.strides).str(), "()invalid(1, 4)");
}

TEST(BesideTensorRt, DataTypeServesAsAnEnum)
{
    DataType const type = DataType::kINT16;
    EXPECT_EQ(static_cast<int>(type), 65);
    EXPECT_EQ(static_cast<DataType>(65), type);
    EXPECT_LT(DataType{}, type);
    EXPECT_TRUE(std::unordered_set<DataType>{type}.contains(DataType::kINT16));
    switch (DataType{DataType::kHALF})
    {
    case nvinfer1::DataType::kHALF:
        break;
    default:
        ADD_FAILURE();
    }
}

} // namespace
} // namespace tensorhold::test
