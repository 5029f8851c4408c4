#include "fixtures.h"
#include "support/gpu.h"

#include <array>

namespace tensorhold::test
{
namespace
{

static_assert(!std::is_copy_constructible_v<HostBuffer> && !std::is_copy_assignable_v<HostTensor>);
static_assert(std::is_nothrow_move_constructible_v<DeviceBuffer> && std::is_nothrow_move_assignable_v<DeviceTensor>);
static_assert(std::is_abstract_v<IBuffer> && std::is_abstract_v<ITensor> && std::has_virtual_destructor_v<IBuffer>);

//! Allows `limit` live bytes, and writes down each call.
struct Ledger
{
    std::size_t limit{SIZE_MAX};
    std::size_t live{};
    bool freeFails{};
    std::string calls{};
};

struct LedgerAllocator : BaseAllocator<LedgerAllocator, MemoryType::kCPU, false>
{
    LedgerAllocator(Ledger& book)
        : ledger{&book}
    {
    }

    void allocateImpl(void** block, std::size_t bytes) const
    {
        if (bytes > ledger->limit - ledger->live)
        {
            throw OutOfMemory{"over the limit"};
        }
        *block = ::operator new(bytes);
        ledger->live += bytes;
        ledger->calls += "+" + std::to_string(bytes);
    }

    void deallocateImpl(void* block, std::size_t bytes) const
    {
        ::operator delete(block);
        ledger->live -= bytes;
        ledger->calls += "-" + std::to_string(bytes);
        if (ledger->freeFails)
        {
            throw Error{"this free is meant to fail"};
        }
    }

    Ledger* ledger;
};

using LedgerBuffer = GenericBuffer<LedgerAllocator>;
using LedgerTensor = GenericTensor<LedgerAllocator>;

void expectEmpty(IBuffer const& buffer)
{
    EXPECT_EQ(buffer.getSize(), 0);
    EXPECT_EQ(buffer.getCapacity(), 0);
    EXPECT_EQ(buffer.data(), nullptr);
}

//! Checks an owner of 24 floats, a view of it, and a wrapper of its memory.
void expectPlacement(IBuffer::SharedPtr const& owner, MemoryType type, char const* name, int device)
{
    IBuffer::SharedPtr const view = IBuffer::view(owner);
    IBuffer::SharedPtr const borrowed = IBuffer::wrap(owner->data(), DataType::kFLOAT, 24);
    IBuffer::SharedPtr const shaped = ITensor::wrap(bufferCast<float>(*owner), Shape{2, {4, 6}});
    for (auto const& buffer : {owner, view, borrowed, shaped})
    {
        EXPECT_EQ(buffer->data(), owner->data());
        EXPECT_EQ(buffer->getSizeInBytes(), 96);
        EXPECT_EQ(buffer->getMemoryType(), type);
        EXPECT_STREQ(buffer->getMemoryTypeName(), name);
        EXPECT_EQ(buffer->getDevice(), device);
    }
    EXPECT_EQ(IBuffer::memoryType(owner->data(5)), type);
}

template <typename Buffer, typename Tensor>
void expectPlacement(MemoryType type, char const* name, int device, typename Buffer::AllocatorType allocator = {})
{
    expectPlacement(std::make_shared<Buffer>(24, DataType::kFLOAT, allocator), type, name, device);
    expectPlacement(std::make_shared<Tensor>(Shape{2, {4, 6}}, DataType::kFLOAT, allocator), type, name, device);
}

TEST(OwningTypes, SayWhereTheirMemoryIs)
{
    expectPlacement<HostBuffer, HostTensor>(MemoryType::kCPU, "CPU", -1);
    expectPlacement<PinnedBuffer, PinnedTensor>(MemoryType::kPINNED, "PINNED", -1);
    expectPlacement<PinnedPoolBuffer, PinnedPoolTensor>(MemoryType::kPINNED, "PINNED", -1);
    expectPlacement<UVMBuffer, UVMTensor>(MemoryType::kUVM, "UVM", 0);
    expectPlacement<StaticDeviceBuffer, StaticDeviceTensor>(MemoryType::kGPU, "GPU", 0);
}

TEST(OwningTypes, SayWhereStreamOrderedMemoryIs)
{
    CudaAllocatorAsync const allocator{std::make_shared<CudaStream>()};
    expectPlacement<DeviceBuffer, DeviceTensor>(MemoryType::kGPU, "GPU", 0, allocator);
}

TEST(OwningTypes, NameTheDeviceOfTheirMemoryWhicheverIsCurrent)
{
    SKIP_UNLESS_DEVICES(2);
    common::setDevice(1);
    auto const plain = std::make_shared<StaticDeviceBuffer>(24, DataType::kFLOAT);
    DeviceBuffer const empty{DataType::kFLOAT, CudaAllocatorAsync{std::make_shared<CudaStream>()}};
    common::setDevice(0);
    expectPlacement(plain, MemoryType::kGPU, "GPU", 1);
    EXPECT_EQ(empty.getDevice(), 1);
    plain->resize(0);
    EXPECT_EQ(plain->getDevice(), 1);
    plain->resize(48);
    EXPECT_EQ(plain->getDevice(), 0);
}

TEST(GenericBuffer, ReallocatesOnlyBeyondItsCapacityAndThenExactly)
{
    Ledger ledger;
    LedgerBuffer buffer{10, DataType::kFLOAT, ledger};
    EXPECT_EQ(buffer.getCapacity(), 10);
    auto* const first = bufferCast<float>(buffer);
    first[9] = 3;

    buffer.resize(0);
    EXPECT_EQ(buffer.data(), nullptr);
    EXPECT_EQ(std::as_const(buffer).data(), nullptr);
    EXPECT_EQ(buffer.getCapacity(), 10);
    buffer.resize(10);
    EXPECT_EQ(buffer.data(), first);
    EXPECT_EQ(first[9], 3);

    buffer.resize(11);
    EXPECT_EQ(buffer.getCapacity(), 11);
    buffer.release();
    buffer.release();
    expectEmpty(buffer);
    buffer.resize(2);
    EXPECT_EQ(ledger.calls, "+40-40+44-44+8");
}

TEST(GenericBuffer, AllocatesNothingForSizeZero)
{
    Ledger ledger;
    expectEmpty(LedgerBuffer{DataType::kFLOAT, ledger});
    expectEmpty(LedgerBuffer{0, DataType::kFLOAT, ledger});
    expectEmpty(LedgerTensor{Shape{2, {0, 3}}, DataType::kFLOAT, ledger});
    EXPECT_EQ(LedgerTensor(DataType::kFLOAT, ledger).getShape().nbDims, 0);
    EXPECT_EQ(ledger.calls, "");
}

TEST(GenericBuffer, GivesElementAddressesUpToItsCapacity)
{
    HostBuffer buffer{10, DataType::kINT32};
    auto* const first = bufferCast<std::int32_t>(buffer);
    buffer.resize(4);
    EXPECT_EQ(buffer.data(4), first + 4);
    EXPECT_EQ(std::as_const(buffer).data(10), first + 10);
    EXPECT_THROW_WITH(buffer.data(11), Error, "index 11", "capacity of 10");
    EXPECT_THROW_WITH(std::as_const(buffer).data(SIZE_MAX), Error, "capacity of 10");
    buffer.resize(0);
    EXPECT_EQ(buffer.data(3), nullptr);
}

TEST(GenericBuffer, NamesEveryTypeAndRoundsPackedSizesUp)
{
    for (auto const& info : kDataTypes)
    {
        HostBuffer const buffer{8, info.type};
        EXPECT_STREQ(buffer.getDataTypeName(), info.name);
        EXPECT_STREQ(IBuffer::getDataTypeName(info.type), info.name);
        EXPECT_EQ(buffer.getSizeInBytes(), info.bits);
    }
    EXPECT_EQ(HostBuffer(5, DataType::kFP6_E2M3).getSizeInBytes(), 4);
    HostBuffer nibbles{5, DataType::kINT4};
    EXPECT_EQ(nibbles.getSizeInBytes(), 3);
    EXPECT_EQ(nibbles.data(4), static_cast<char*>(nibbles.data()) + 2);
    EXPECT_THROW_WITH(nibbles.data(3), Error, "element 3", "inside a byte");
    EXPECT_THROW_WITH(HostBuffer{DataType{40}}, Error, "40");
}

TEST(GenericBuffer, KeepsOnlyThePlainType)
{
    EXPECT_EQ(HostBuffer{TRTDataType<std::uint32_t>::value}.getDataType(), DataType::kINT32);
    EXPECT_EQ(HostBuffer{TRTDataType<float*>::value}.getDataType(), DataType::kINT64);
}

TEST(GenericBuffer, IsUnchangedByASizeWhoseBytesOverflow)
{
    Ledger ledger{.limit = 100};
    LedgerBuffer buffer{10, DataType::kFLOAT, ledger};
    EXPECT_THROW_WITH(buffer.resize(std::size_t{1} << 62), Error, "4611686018427387904 elements of float");
    EXPECT_EQ(buffer.getSize(), 10);
    EXPECT_EQ(ledger.calls, "+40");
    EXPECT_THROW(buffer.resize((std::size_t{1} << 62) - 1), OutOfMemory) << "the largest size that has a byte count";
}

TEST(GenericTensor, IsCleanlyEmptyAfterAFailedGrowth)
{
    Ledger ledger{.limit = 100};
    LedgerTensor tensor{Shape{2, {4, 5}}, DataType::kFLOAT, ledger};
    EXPECT_THROW(tensor.reshape(Shape{2, {6, 5}}), OutOfMemory);
    expectEmpty(tensor);
    EXPECT_TRUE(tensor.shapeEquals({}));
    tensor.reshape(Shape{2, {5, 5}});
    EXPECT_EQ(ledger.calls, "+80-80+100");
}

TEST(GenericTensor, SurvivesAFailedFreeAndLogsOneInItsDestructor)
{
    Ledger ledger{.freeFails = true};
    testing::internal::CaptureStderr();
    {
        LedgerTensor tensor{Shape{1, {4}}, DataType::kINT8, ledger};
        EXPECT_THROW(tensor.release(), Error);
        expectEmpty(tensor);
        EXPECT_TRUE(tensor.shapeEquals({}));
        tensor.resize(2);
    }
    EXPECT_TRUE(containsAll(testing::internal::GetCapturedStderr(), {"meant to fail"}));
    EXPECT_EQ(ledger.calls, "+4-4+2-2");
}

TEST(GenericTensor, ChecksItsShapeBeforeItAllocates)
{
    Ledger ledger;
    auto const type = DataType::kINT8;
    EXPECT_THROW_WITH(LedgerTensor(Shape{2, {-2, -3}}, type, ledger), Error, "(-2, -3)");
    EXPECT_THROW_WITH(LedgerTensor(Shape{-1, {}}, type, ledger), Error, "rank -1");
    EXPECT_THROW_WITH(LedgerTensor(Shape{2, {2, 3}}, 5, type, ledger), Error, "6 elements", "(2, 3)", "capacity of 5");
    LedgerTensor tensor{Shape{2, {2, 3}}, 9, type, ledger};
    EXPECT_EQ(tensor.getSize(), 6);
    tensor.reshape(Shape{2, {3, 3}});
    EXPECT_EQ(tensor.getSize(), 9);
    EXPECT_EQ(ledger.calls, "+9");
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST(GenericTensor, LeavesTheSourceOfAMoveEmptyAndUsable)
{
    Ledger ledger;
    {
        LedgerTensor source{Shape{2, {2, 3}}, DataType::kFLOAT, ledger};
        auto const* const address = source.data();
        LedgerTensor moved{std::move(source)};
        expectEmpty(source);
        EXPECT_TRUE(source.shapeEquals({}));

        LedgerTensor assigned{Shape{1, {7}}, DataType::kINT8, ledger};
        assigned = std::move(moved);
        expectEmpty(moved);
        EXPECT_TRUE(moved.shapeEquals({}));
        auto& same = assigned;
        assigned = std::move(same);
        EXPECT_EQ(assigned.data(), address);
        EXPECT_EQ(assigned.getDataType(), DataType::kFLOAT);
        EXPECT_TRUE(assigned.shapeEquals({2, 3}));
        source.resize(1);
    }
    EXPECT_EQ(ledger.calls, "+24+7-7+4-24-4");
}

TEST(GenericBuffer, KeepsItsStreamAfterAMove)
{
    DeviceBuffer source{8, DataType::kFLOAT, CudaAllocatorAsync{std::make_shared<CudaStream>()}};
    DeviceBuffer const moved{std::move(source)};
    source.resize(8);
    EXPECT_NE(source.data(), nullptr);
    EXPECT_NE(source.data(), moved.data());
}

// NOLINTEND(bugprone-use-after-move)

TEST(Wrap, BorrowsWithoutCountingAndNeverGrowsPastTheCapacity)
{
    std::array<float, 8> values{};
    auto const counted = MemoryCounters::getInstance().getCpu();
    auto const buffer = IBuffer::wrap(values.data(), 3, 8);
    auto const tensor = ITensor::wrap(values.data(), Shape{2, {1, 3}}, 8);
    EXPECT_EQ(MemoryCounters::getInstance().getCpu(), counted);
    for (auto* const wrapped : std::array<IBuffer*, 2>{buffer.get(), tensor.get()})
    {
        EXPECT_EQ(wrapped->getDataType(), DataType::kFLOAT);
        EXPECT_THROW(wrapped->resize(9), std::bad_alloc);
        EXPECT_EQ(wrapped->getSize(), 3);
        EXPECT_EQ(wrapped->getCapacity(), 8);
        wrapped->release();
        expectEmpty(*wrapped);
        wrapped->resize(8);
        EXPECT_EQ(wrapped->data(), values.data());
    }
}

TEST(Wrap, TakesItsCapacityFromTheSizeOrTheVector)
{
    std::vector<std::int64_t> values(6);
    values.reserve(20);
    EXPECT_EQ(IBuffer::wrap(values.data(), 4)->getCapacity(), 4);
    EXPECT_EQ(IBuffer::wrap(values)->getSize(), 6);
    EXPECT_EQ(IBuffer::wrap(values)->getCapacity(), values.capacity());
    EXPECT_EQ(ITensor::wrap(values.data(), Shape{2, {2, 2}})->getCapacity(), 4);
    EXPECT_EQ(ITensor::wrap(values, Shape{2, {2, 2}})->getCapacity(), values.capacity());

    auto const spare = ITensor::wrap(values, Shape{2, {0, 3}});
    EXPECT_EQ(spare->data(), nullptr);
    spare->reshape(Shape{2, {2, 3}});
    EXPECT_EQ(spare->data(), values.data());
}

TEST(Wrap, RefusesWhatCannotFit)
{
    float value{};
    auto const type = DataType::kFLOAT;
    EXPECT_THROW_WITH(IBuffer::wrap(&value, 2, 1), Error, "IBuffer::wrap", "2 elements", "capacity of 1");
    EXPECT_THROW_WITH(IBuffer::wrap(nullptr, type, 0, 3), Error, "null", "3");
    EXPECT_THROW_WITH(IBuffer::wrap(&value, SIZE_MAX), Error, "18446744073709551615 elements");
    EXPECT_THROW_WITH(ITensor::wrap(&value, Shape{2, {2, 3}}, 5), Error, "ITensor::wrap", "(2, 3)", "capacity of 5");
    EXPECT_THROW_WITH(ITensor::wrap(&value, Shape{1, {-4}}), Error, "(-4)");
    EXPECT_THROW_WITH(ITensor::wrap(nullptr, type, Shape{1, {4}}), Error, "null", "4");
    expectEmpty(*IBuffer::wrap(nullptr, type, 0));
    expectEmpty(*ITensor::wrap(nullptr, type, Shape{}));
}

} // namespace
} // namespace tensorhold::test
