// Code as it is written for TensorRT-LLM, with no mention of Tensorhold.

#include "tensorrt_llm/common/dataType.h"
#include "tensorrt_llm/common/stringUtils.h"
#include "tensorrt_llm/runtime/bufferManager.h"
#include "tensorrt_llm/runtime/tensorView.h"
#include "tensorrt_llm/runtime/tllmBuffers.h"
#include "tensorrt_llm/runtime/utils/numpyUtils.h"

#include <gtest/gtest.h>

#include <numeric>
#include <sstream>

namespace tensorrt_llm::runtime
{
namespace
{

struct Request
{
    StringPtrMap<ITensor> inputs;
    nvinfer1::IExecutionContext* context{};
};

//! The program's own operator<< in this namespace must not hide the library's.
std::ostream& operator<<(std::ostream& out, Request const& request)
{
    return out << *request.inputs.at("ids");
}

ITensor::SharedPtr makeTokenIds(SizeType32 rows, SizeType32 columns)
{
    ITensor::SharedPtr ids = BufferManager::cpu(ITensor::makeShape({rows, columns}), TRTDataType<TokenIdType>::value);
    BufferRange<TokenIdType> range(*ids);
    std::iota(range.begin(), range.end(), 0);
    TLLM_CHECK(ids->getSizeInBytes() == ids->getSize() * common::getDTypeSize(DataType::kINT32));
    return ids;
}

class ZeroingAllocator : public BaseAllocator<ZeroingAllocator, MemoryType::kCPU>
{
    friend class BaseAllocator<ZeroingAllocator, MemoryType::kCPU>;

protected:
    void allocateImpl(PointerType* block, std::size_t bytes)
    {
        *block = std::calloc(bytes, 1);
    }

    void deallocateImpl(PointerType block, std::size_t /*bytes*/)
    {
        std::free(block);
    }
};

} // namespace

static_assert(std::is_base_of_v<ITensor, MulticastTensor> && std::is_base_of_v<MulticastBuffer, MulticastTensor>);
static_assert(static_cast<int>(MulticastTensorView::ViewType::kIPC_LIST) == 2);
static_assert(std::is_same_v<decltype(ipcNvlsAllocate(1, {0, 1})), IpcNvlsHandle*>);
static_assert(std::is_same_v<decltype(DeviceAllocationNvls<float>{}.getIpcUnicastPointers()), float**>);

namespace utils
{
int helper()
{
    return 1;
}
} // namespace utils
} // namespace tensorrt_llm::runtime

using namespace tensorrt_llm::runtime;
namespace tc = tensorrt_llm::common;

namespace
{

static_assert(std::is_same_v<nvinfer1::DataType, tensorrt_llm::DataType> && std::is_same_v<nvinfer1::Dims, tc::Dims>);
#ifndef TENSORHOLD_BESIDE_TENSORRT
static_assert(std::is_same_v<tc::DataType, IBuffer::DataType> && std::is_same_v<tensorrt_llm::Dims, ITensor::Shape>);
#endif
static_assert(std::is_same_v<DataTypeTraits<nvinfer1::DataType::kBF16>::type, __nv_bfloat16>);
static_assert(TRTDataType<__nv_fp8_e4m3>::value == nvinfer1::DataType::kFP8 && sizeof(__nv_fp8_e4m3) == 1);
static_assert(BufferDataType{nvinfer1::DataType::kFLOAT, false, true} == nvinfer1::DataType::kINT64);
static_assert(std::is_same_v<PointerElementType<ITensor::SharedPtr>, ITensor>);

TEST(CompatNames, ServeCodeInsideTheRuntimeNamespace)
{
    std::ostringstream out;
    out << Request{{{"ids", makeTokenIds(2, 2)}}};
    EXPECT_EQ(out.str(), "shape: (2, 2)\nvals: \ni=0: (0, 1)\ni=1: (2, 3)\n");
    EXPECT_EQ(utils::helper(), 1);
}

TEST(CompatNames, ThePrintOperatorsCanBeNamedInFull)
{
    auto const ids = makeTokenIds(1, 2);
    std::ostringstream out;
    tensorrt_llm::runtime::operator<<(out, static_cast<IBuffer const&>(*ids));
    tensorrt_llm::runtime::operator<<(out, *ids);
    out << nvinfer1::Dims{2, {16, 8}};
    EXPECT_EQ(out.str(), "shape: (2)\nvals: \n(0, 1)\nshape: (1, 2)\nvals: \ni=0: (0, 1)\n(16, 8)");
}

TEST(CompatNames, ReachViewsAndStringHelpers)
{
    ITensor::SharedConstPtr const ids = makeTokenIds(3, 2);
    TensorView const rows(constPointerCast(ids), 1, 2);
    BufferView const middle(constPointerCast(ids), 2, nonNegative(2));
    EXPECT_EQ(tc::arr2str(bufferCast<TokenIdType>(rows), rows.getSize()), "(2, 3, 4, 5)");
    EXPECT_EQ(middle.data(), rows.data());
    EXPECT_EQ(
        tc::fmtstr("%s %s", tc::getDtypeString(rows.getDataType()).c_str(), MemoryTypeString<MemoryType::kCPU>::value),
        "int32 CPU");
}

TEST(CompatNames, SaveAndLoadNpy)
{
    BufferManager manager;
    auto const path = testing::TempDir() + "tensorhold-" + std::to_string(getpid()) + ".npy";
    utils::saveNpy(manager, *makeTokenIds(2, 3), path);
    auto const ids = utils::loadNpy(manager, path, MemoryType::kCPU);
    std::remove(path.c_str());
    EXPECT_EQ(bufferCast<TokenIdType>(*ids)[5], 5);
}

TEST(CompatNames, ReachAllocatorsAndOwningTypes)
{
    auto const before = MemoryCounters::getInstance().getCpu();
    GenericTensor<ZeroingAllocator> const zeros(nvinfer1::Dims{1, {4}}, nvinfer1::DataType::kFLOAT);
    EXPECT_EQ(bufferCast<float>(zeros)[3], 0.0F);
    EXPECT_EQ(MemoryCounters::getInstance().getCpu(), before + 16);

    auto const stream = std::make_shared<CudaStream>();
    DeviceBuffer const onGpu(
        4, nvinfer1::DataType::kFLOAT, CudaAllocatorAsync(stream, CudaMemPool::getPrimaryPoolForDevice(0)));
    CudaEvent const event;
    stream->record(event);
    event.synchronize();
    EXPECT_EQ(IBuffer::memoryType(onGpu.data()), MemoryType::kGPU);
    static_assert(std::is_same_v<PinnedPoolAllocator::PoolType, MemoryPool<PinnedAllocator>>);
    static_assert(std::is_same_v<PinnedPoolTensor::AllocatorType, PoolAllocator<PinnedAllocator>>);
}

} // namespace
