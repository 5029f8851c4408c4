#include "tensorhold/tensor/tensorRef.h"

#include "fixtures.h"

#include <limits>
#include <sstream>

namespace tensorhold::test
{
namespace
{

constexpr auto kMax = std::numeric_limits<std::int64_t>::max();
constexpr auto kMin = std::numeric_limits<std::int64_t>::min();

std::byte memory[256];

TensorRef dense(DataType type, std::initializer_list<std::int64_t> extents)
{
    return TensorRef::of(memory, type, ITensor::makeShape(extents));
}

std::string layoutOf(TensorRef const& ref)
{
    std::ostringstream text;
    text << ref.shape << " by " << ref.strides;
    return text.str();
}

TEST(TensorRef, DescribesTensorsAndBuffers)
{
    auto const tensor = makeIota({2, 3, 4});
    auto const ref = TensorRef::of(*tensor);
    EXPECT_EQ(layoutOf(ref), "(2, 3, 4) by (12, 4, 1)");
    EXPECT_EQ(ref.data, tensor->data());
    EXPECT_EQ(ref.type, DataType::kINT32);
    EXPECT_EQ(ref.memory, MemoryType::kCPU);
    EXPECT_EQ(ref.device, -1);
    EXPECT_EQ(layoutOf(TensorRef::of(*IBuffer::slice(tensor, 5))), "(19) by (1)");
    EXPECT_EQ(TensorRef::of(*ITensor::at(tensor, {1})).data, ref.select(0, 1).data);
}

TEST(TensorRef, HasAScalarWhereATensorIsEmpty)
{
    EXPECT_EQ(layoutOf(TensorRef::of(VectorTensor{{}})), "(0) by (1)");
    EXPECT_EQ(dense(DataType::kFLOAT, {}).getSize(), 1);
}

TEST(TensorRef, KnowsTheKindOfMemory)
{
    auto const expect = [](ITensor const& tensor, MemoryType type, int device)
    {
        for (auto const& ref : {TensorRef::of(tensor), TensorRef::of(tensor.data(), DataType::kINT8, {1, {4}})})
        {
            EXPECT_EQ(ref.memory, type);
            EXPECT_EQ(ref.device, device);
        }
    };
    Shape const shape{1, {4}};
    expect(StaticDeviceTensor{shape, DataType::kINT8}, MemoryType::kGPU, 0);
    expect(PinnedTensor{shape, DataType::kINT8}, MemoryType::kPINNED, -1);
    expect(UVMTensor{shape, DataType::kINT8}, MemoryType::kUVM, -1);
}

TEST(TensorRef, RefusesAnInvalidDescription)
{
    auto const validate = [](Shape const& shape, Shape const& strides, void* data = memory) {
        TensorRef{data, DataType::kINT8, MemoryType::kCPU, -1, shape, strides}.validate();
    };
    EXPECT_THROW_WITH(validate({9, {}}, {9, {}}), Error, "TensorRef::validate", "rank 9 is outside 0 to 8");
    EXPECT_THROW_WITH(validate({-1, {}}, {-1, {}}), Error, "rank -1");
    EXPECT_THROW_WITH(validate({2, {2, 3}}, {1, {1}}), Error, "1 strides", "(2, 3)");
    EXPECT_THROW_WITH(validate({2, {0, -3}}, {2, {}}), Error, "(0, -3)", "negative");
    EXPECT_THROW_WITH(validate({1, {5}}, {1, {1}}, nullptr), Error, "null", "5 elements");
    EXPECT_THROW_WITH(validate({2, {kHuge, kHuge}}, {2, {}}), Error, "more than 9223372036854775807 bits");
    for (auto const stride : {kMax, kMin, kMax / 8, -kMax / 8})
    {
        EXPECT_THROW_WITH(validate({1, {2}}, {1, {stride}}), Error, std::to_string(stride), "bits");
    }
    EXPECT_NO_THROW(validate({1, {2}}, {1, {kMax / 8 - 1}}));
    EXPECT_THROW_WITH((TensorRef{memory, DataType{40}}.validate()), Error, "40 is not an element type");
    EXPECT_THROW_WITH((TensorRef{memory, {}, MemoryType{7}}.validate()), Error, "7 is not a memory type");
    EXPECT_THROW_WITH(TensorRef::of(memory, DataType::kINT8, {12, {}}), Error, "TensorRef::of", "rank 12");
}

TEST(TensorRef, NamesTheValuesThatDoNotFit)
{
    auto const ref = dense(DataType::kHALF, {8, 3});
    EXPECT_THROW_WITH(ref.narrow(0, 6, 4), Error, "TensorRef::narrow: 4 indices from 6", "axis 0 of shape (8, 3)");
    EXPECT_THROW_WITH(ref.narrow(0, 1, kMax), Error, "do not fit");
    EXPECT_THROW_WITH(ref.select(-1, 3), Error, "TensorRef::select: index 3", "axis 1 of shape (8, 3)");
    EXPECT_THROW_WITH(ref.flip(-3), Error, "TensorRef::flip: axis -3", "(8, 3)");
    EXPECT_THROW_WITH(ref.permute({1, -1}), Error, "TensorRef::permute: (1, -1)", "2 axes");
    EXPECT_THROW_WITH(ref.expand({2, {8, 6}}), Error, "TensorRef::expand", "(8, 6)", "axis 1");
    EXPECT_THROW_WITH(ref.expand({4, {kHuge, kHuge, 8, 3}}), Error, "TensorRef::expand", "bits");
    EXPECT_THROW_WITH(ref.reshape({2, {5, -1}}), Error, "TensorRef::reshape: (5, -1)", "24 elements");
    EXPECT_THROW_WITH(ref.reshape({3, {kHuge, kHuge, -1}}), Error, "24 elements");
    EXPECT_THROW_WITH(ref.flip(0).reshape({1, {24}}), Error, "(24)", "strides (-3, 1)");
    EXPECT_THROW_WITH(ref.reinterpret(DataType::kFLOAT), Error, "extent of axis 1, 3 elements of half", "32 bits");
    EXPECT_THROW_WITH(ref.narrow(1, 0, 2).reinterpret(DataType::kFLOAT), Error, "stride of axis 0");
    EXPECT_THROW_WITH(ref.flip(1).reinterpret(DataType::kINT8), Error, "stride 1", "(3, -1)");
    EXPECT_THROW_WITH(dense(DataType::kFP4, {8}).select(0, 3), Error, "index 3", "inside a byte", "4 bits");
}

TEST(TensorRef, IgnoresTheStridesOfUnitAxesAndEmptyTensors)
{
    auto const unit = TensorRef::of(memory, DataType::kFLOAT, {3, {1, 4, 1}}, {3, {kMin, 1, kMax}});
    EXPECT_TRUE(unit.isContiguous());
    EXPECT_EQ(unit.flip(0).narrow(2, 1, 0).data, memory);
    EXPECT_EQ(layoutOf(unit.reshape({2, {2, 2}})), "(2, 2) by (2, 1)");
    EXPECT_EQ(layoutOf(unit.reinterpret(DataType::kHALF)), "(1, 4, 2) by (8, 2, 1)");

    auto const empty = TensorRef::of(nullptr, DataType::kFLOAT, {3, {0, kMax, kMax}});
    EXPECT_EQ(empty.getSize(), 0);
    EXPECT_EQ(empty.select(1, kHuge).flip(1).narrow(1, kHuge, 1).data, nullptr);
    EXPECT_EQ(empty.reshape({3, {kMax, kMax, -1}}).shape.d[2], 0);
    EXPECT_THROW_WITH(empty.reshape({2, {0, -1}}), Error, "one shape");
    EXPECT_THROW_WITH(empty.reinterpret(DataType::kHALF), Error, "more than");
}

} // namespace
} // namespace tensorhold::test
