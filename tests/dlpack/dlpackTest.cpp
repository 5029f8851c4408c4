#include "tensorhold/interop/dlpack.h"

#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/gpu.h"
#include "support/graph.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/runtime/bufferManager.h"
#include "tensorhold/tensor/growableTensor.h"

namespace tensorhold::test
{
namespace
{

//! Another library's 2 by 3 tensor, which counts its deletions.
struct Producer
{
    std::array<float, 8> values{};
    std::array<std::int64_t, 2> shape{2, 3};
    int deletions = 0;
    DLManagedTensorVersioned managed{{1, 3}, this,
        [](DLManagedTensorVersioned* self) { ++static_cast<Producer*>(self->manager_ctx)->deletions; }, 0,
        {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 0}};
};

ITensor::SharedPtr allocate(MemoryType memory, BufferManager const& manager = {})
{
    return manager.allocate(memory, ITensor::makeShape({4, 64}), DataType::kUINT8);
}

TEST(DLPack, KeepsATensorOfEachMemoryAliveThroughARoundTrip)
{
    for (auto const memory : {MemoryType::kCPU, MemoryType::kPINNED, MemoryType::kUVM, MemoryType::kGPU})
    {
        auto tensor = allocate(memory);
        std::weak_ptr const watcher{tensor};
        auto* const managed = toDLPack(tensor);
        bool const isOnHost = memory == MemoryType::kCPU || memory == MemoryType::kPINNED;
        EXPECT_EQ(managed->dl_tensor.device.device_type, isOnHost ? kDLCPU : kDLCUDA);
        EXPECT_EQ(managed->dl_tensor.strides[0], 64);
        auto back = fromDLPack(managed).toTensor();
        EXPECT_EQ(back->data(), tensor->data());
        EXPECT_EQ(back->getMemoryType(), memory);
        tensor.reset();
        EXPECT_FALSE(watcher.expired());
        back.reset();
        EXPECT_TRUE(watcher.expired());
    }
}

TEST(DLPack, KeepsThePagesOfAGrowableTensorThatShrinks)
{
    DevicePool pool{{.pages = PageKind::kHOST}};
    auto const shape = ITensor::makeShape({8, 1 << 20});
    auto const tensor = std::make_shared<GrowableTensor>(shape, shape, DataType::kUINT8, pool);
    auto imported = fromDLPack(toDLPack(ITensor::SharedPtr{ITensor::slice(tensor, 7, 1)}));
    tensor->resize(1);
    EXPECT_EQ(pool.getStats().reservedBytes, 8U << 20U);
    imported.owner.reset();
    EXPECT_EQ(pool.getStats().reservedBytes, 2U << 20U);
}

TEST(DLPack, CarriesEveryTypeButLongDouble)
{
    std::array<std::byte, 512> bytes{};
    for (auto const& info : kDataTypes)
    {
        auto const ref = TensorRef::of(bytes.data(), info.type, Shape{2, {2, 8}});
        if (info.type == DataType::kLONG_DOUBLE || info.type == DataType::kCOMPLEX_LONG_DOUBLE)
        {
            EXPECT_THROW_WITH(toDLPack(ref, nullptr), Error, info.name);
            continue;
        }
        auto* const managed = toDLPack<DLManagedTensor>(ref, nullptr);
        EXPECT_EQ(managed->dl_tensor.dtype.lanes, info.type == DataType::kFP4 ? 2 : 1);
        auto const back = fromDLPack(managed).ref;
        EXPECT_EQ(back.type, info.type);
        EXPECT_TRUE(ITensor::shapeEquals(back.shape, ref.shape) && back.isContiguous()) << info.name;
    }
}

TEST(DLPack, CarriesScalarsEmptyTensorsAndNegativeStrides)
{
    std::array<float, 6> values{};
    auto const whole = TensorRef::of(values.data(), DataType::kFLOAT, Shape{1, {6}});
    EXPECT_EQ(fromDLPack(toDLPack(whole.select(0, 2), nullptr)).toTensor()->getSize(), 1U);
    EXPECT_EQ(fromDLPack(toDLPack(whole.narrow(0, 2, 0), nullptr)).ref.data, nullptr);
    auto const flipped = fromDLPack(toDLPack(whole.flip(0), nullptr));
    EXPECT_EQ(flipped.ref.data, &values[5]);
    EXPECT_EQ(flipped.ref.strides.d[0], -1);
    EXPECT_THROW_WITH(flipped.toTensor(), Error, "contiguous");
}

TEST(DLPack, KeepsAConstTensorReadOnly)
{
    ITensor::SharedConstPtr const tensor = allocate(MemoryType::kCPU);
    auto const imported = fromDLPack(toDLPack(tensor));
    EXPECT_THROW_WITH(imported.toTensor(), Error, "read-only");
    EXPECT_EQ(imported.toConstTensor()->data(), tensor->data());
    EXPECT_THROW_WITH(toDLPack<DLManagedTensor>(tensor), Error, "read-only");
    EXPECT_EQ(tensor.use_count(), 2);
}

TEST(DLPack, AcceptsNullStridesAnOffsetAndNoDeleter)
{
    Producer producer;
    producer.managed.dl_tensor.byte_offset = 8;
    producer.managed.deleter = nullptr;
    auto const imported = fromDLPack(&producer.managed);
    EXPECT_EQ(imported.ref.data, &producer.values[2]);
    EXPECT_TRUE(imported.ref.isContiguous());
}

TEST(DLPack, RepairsANegativeStrideThatWasDividedAsUnsigned)
{
    Producer producer;
    std::array<std::int64_t, 2> strides{3, static_cast<std::int64_t>(-sizeof(float) / sizeof(float))};
    producer.managed.dl_tensor.strides = strides.data();
    producer.managed.dl_tensor.byte_offset = 8;
    EXPECT_EQ(fromDLPack(&producer.managed).ref.strides.d[1], -1);
}

TEST(DLPack, DeletesWhatItRefusesOnce)
{
    auto const expectRefusal = [](char const* text, auto const& spoil)
    {
        Producer producer;
        spoil(producer.managed);
        EXPECT_THROW_WITH(fromDLPack(&producer.managed), Error, text);
        EXPECT_EQ(producer.deletions, 1) << text;
    };
    expectRefusal("version is 2", [](auto& managed) { managed.version.major = 2; });
    expectRefusal("has 9", [](auto& managed) { managed.dl_tensor.ndim = 9; });
    expectRefusal("null shape", [](auto& managed) { managed.dl_tensor.shape = nullptr; });
    expectRefusal("negative", [](auto& managed) { managed.dl_tensor.shape[0] = -1; });
    expectRefusal("null", [](auto& managed) { managed.dl_tensor.data = nullptr; });
    expectRefusal("4 lanes", [](auto& managed) { managed.dl_tensor.dtype.lanes = 4; });
    expectRefusal("type 8", [](auto& managed) { managed.dl_tensor.device.device_type = kDLMetal; });
    expectRefusal("padded",
        [](auto& managed)
        {
            managed.flags = DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
            managed.dl_tensor.dtype = {kDLInt, 4, 1};
        });
}

TEST(DLPack, MakesTheConsumerWaitForTheProducerButNotTheHost)
{
    auto const tensor = allocate(MemoryType::kGPU);
    CudaStream const consumer;
    BlockedStream producer;
    auto const imported = fromDLPack(toDLPack(tensor, {.producer = producer, .consumer = consumer.get()}));
    EXPECT_EQ(cuStreamQuery(consumer.get()), CUDA_ERROR_NOT_READY);
    producer.release();
    consumer.synchronize();
}

TEST(DLPack, KeepsAFreedBlockFromReuseWhileItsConsumerWorks)
{
    for (bool const isNamed : {true, false})
    {
        BufferManager const manager;
        auto tensor = allocate(MemoryType::kGPU, manager);
        auto* const address = tensor->data();
        BlockedStream consumer;
        auto* const managed
            = toDLPack(tensor, {.consumer = isNamed ? std::optional<StreamRef>{consumer.get()} : std::nullopt});
        tensor.reset();
        managed->deleter(managed);
        EXPECT_NE(allocate(MemoryType::kGPU, manager)->data(), address);
        consumer.release();
        DevicePool::forDevice(0).trim();
        EXPECT_EQ(DevicePool::forDevice(0).getStats().heldBytes, 0U);
    }
}

TEST(DLPack, KeepsPooledPinnedMemoryFromReuseWhileTheDeviceWorks)
{
    auto tensor = allocate(MemoryType::kPINNEDPOOL);
    auto* const address = tensor->data();
    BlockedStream consumer;
    auto* const managed = toDLPack(tensor);
    tensor.reset();
    managed->deleter(managed);
    EXPECT_NE(allocate(MemoryType::kPINNEDPOOL)->data(), address);
}

TEST(Handover, KeepsAnImportedTensorUntilOurWorkIsDone)
{
    for (bool const isOnOneStream : {true, false})
    {
        Producer producer;
        BlockedStream busy;
        isOnOneStream ? keepUntil(fromDLPack(&producer.managed).owner, StreamMark::now(busy))
                      : keepUntilIdle(fromDLPack(&producer.managed).owner, 0);
        releaseKept();
        EXPECT_EQ(producer.deletions, 0);
        busy.releaseAfter();
        releaseKept(true);
        EXPECT_EQ(producer.deletions, 1);
    }
}

TEST(Handover, OrdersStreamsWithoutRuiningACapture)
{
    CudaStream const capturing;
    CudaStream const outside;
    auto const mark = StreamMark::now(outside);
    CapturedGraph graph{capturing};
    orderStreams(outside, capturing);
    orderStreams(capturing, capturing.get());
    mark.holdBack(capturing);
    EXPECT_THROW_WITH(orderStreams(capturing, outside), Error, "capturing");
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

} // namespace
} // namespace tensorhold::test
