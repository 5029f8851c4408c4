// Code that feeds an engine, as it is written for TensorRT-LLM. It is compiled with TensorRT's headers and without.

#include <NvInferRuntime.h>

#include "tensorrt_llm/runtime/bufferManager.h"

#include <gtest/gtest.h>

#include <map>

namespace engine_code
{
namespace
{

using namespace tensorrt_llm::runtime;

struct Context
{
    nvinfer1::Dims shape{2, {3, 5}};

    [[nodiscard]] nvinfer1::Dims getTensorShape(char const* /*name*/) const
    {
        return shape;
    }

    [[nodiscard]] static nvinfer1::DataType getTensorDataType(char const* /*name*/)
    {
        return nvinfer1::DataType::kHALF;
    }

    void setInputShape(char const* /*name*/, nvinfer1::Dims const& dims)
    {
        shape = dims;
    }
};

int widthOf(ITensor const& tensor)
{
    switch (tensor.getDataType())
    {
    case nvinfer1::DataType::kHALF:
        return 2;
    case nvinfer1::DataType::kFLOAT:
        return 4;
    default:
        return 0;
    }
}

template <nvinfer1::DataType kType>
using Element = typename DataTypeTraits<kType>::type;

static_assert(std::is_same_v<Element<nvinfer1::DataType::kHALF>, half>);
static_assert(std::is_same_v<Element<TRTDataType<float>::value>, float>);
static_assert(TRTDataType<std::uint32_t>::value == nvinfer1::DataType::kINT32);
static_assert(std::is_same_v<decltype(std::declval<IBuffer>().getDataType()), nvinfer1::DataType>);

TEST(EngineCode, PassesShapesAndTypesBothWays)
{
    BufferManager const manager{std::make_shared<CudaStream>()};
    Context context;
    ITensor::SharedPtr const tensor = manager.gpu(context.getTensorShape("x"), Context::getTensorDataType("x"));
    EXPECT_EQ(tensor->getSizeInBytes(), 30);
    EXPECT_TRUE(tensor->getDataType() == nvinfer1::DataType::kHALF);
    EXPECT_TRUE(nvinfer1::DataType::kFLOAT != tensor->getDataType());
    EXPECT_EQ(widthOf(*tensor), 2);

    tensor->reshape(nvinfer1::Dims{3, {1, 2, 4}});
    context.setInputShape("x", tensor->getShape());
    EXPECT_EQ(ITensor::toString(context.shape), "(1, 2, 4)");
    EXPECT_EQ(ITensor::volume(context.shape), 8);
}

TEST(EngineCode, MixesThemInExpressions)
{
    auto const tensor = BufferManager::cpu(ITensor::makeShape({2, 3}), nvinfer1::DataType::kINT32);
    bool const isEmpty = tensor->getSize() == 0;
    auto const type = isEmpty ? nvinfer1::DataType::kFLOAT : tensor->getDataType();
    nvinfer1::Dims const none{};
    auto const dims = isEmpty ? none : tensor->getShape();
    std::map<nvinfer1::DataType, int> const ranks{{type, dims.nbDims}};
    EXPECT_EQ(ranks.at(nvinfer1::DataType::kINT32), 2);

    auto shape = tensor->getShape();
    nvinfer1::Dims& edited = shape;
    edited.d[0] = 1;
    EXPECT_EQ(ITensor::view(ITensor::SharedPtr{BufferManager::cpu(dims, type)}, shape)->getSize(), 3);

    BufferDataType const pointer{nvinfer1::DataType::kHALF, false, true};
    BufferDataType const plain = type;
    EXPECT_EQ(BufferManager::cpu(1, pointer)->getDataType(), nvinfer1::DataType::kINT64);
    EXPECT_EQ(static_cast<int>(plain.getDataType()), 3);
}

} // namespace
} // namespace engine_code
