#include "fixtures.h"
#include "tensorhold/tensor/mdspanCast.h"

#include <array>
#include <ranges>
#include <typeinfo>

namespace tensorhold::test
{
namespace
{

TEST(BufferCast, ChecksTheTypeAndKeepsConstness)
{
    HostBuffer buffer{4, DataType::kFLOAT};
    static_assert(std::is_same_v<decltype(bufferCast<float>(buffer)), float*>);
    static_assert(std::is_same_v<decltype(bufferCast<float>(std::as_const(buffer))), float const*>);
    EXPECT_EQ(bufferCast<float const>(buffer), buffer.data());
    EXPECT_EQ(bufferCast<float volatile>(std::as_const(buffer)), buffer.data());
    EXPECT_THROW_WITH(bufferCast<std::int32_t>(buffer), std::bad_cast, "holds float, not int32");
    EXPECT_THROW_WITH(bufferCast<float*>(std::as_const(buffer)), std::bad_cast, "holds float, not float*");
    buffer.release();
    EXPECT_EQ(bufferCast<float>(buffer), nullptr);
    EXPECT_THROW_WITH(bufferCast<std::uint32_t>(buffer), std::bad_cast, "not uint32");
}

TEST(BufferCast, TakesWideUnsignedTypesForEitherSignAndPointersForInt64)
{
    HostBuffer int32{1, DataType::kINT32};
    HostBuffer uint32{1, DataType::kUINT32};
    HostBuffer int64{1, DataType::kINT64};
    HostBuffer uint64{1, DataType::kUINT64};
    EXPECT_EQ(bufferCast<std::uint32_t>(int32), int32.data());
    EXPECT_EQ(bufferCast<std::uint32_t>(uint32), uint32.data());
    EXPECT_EQ(bufferCast<std::uint64_t>(int64), int64.data());
    EXPECT_EQ(bufferCast<std::uint64_t>(uint64), uint64.data());
    EXPECT_EQ(bufferCast<float const*>(int64), int64.data());
    EXPECT_EQ(bufferCast<void*>(int64), int64.data());
    EXPECT_THROW_WITH(bufferCast<std::int32_t>(uint32), std::bad_cast, "holds uint32, not int32");
    EXPECT_THROW_WITH(bufferCast<std::uint32_t*>(uint32), std::bad_cast, "not uint32*");
    EXPECT_THROW_WITH(bufferCast<std::uint64_t>(uint32), std::bad_cast, "not uint64");
}

TEST(BufferCast, WorksOnGpuMemory)
{
    StaticDeviceBuffer buffer{4, DataType::kDOUBLE};
    EXPECT_EQ(bufferCast<double>(buffer) + 3, buffer.data(3));
}

template <typename Handle, typename Expected>
void expectCastOrNull()
{
    Handle const handle = makeIota({3});
    static_assert(std::is_same_v<decltype(bufferCastOrNull<std::int32_t>(handle)), Expected>);
    static_assert(std::is_same_v<decltype(bufferCastOrNull<std::int32_t>(std::optional{handle})), Expected>);
    EXPECT_EQ(bufferCastOrNull<std::int32_t>(handle), handle->data());
    EXPECT_EQ(bufferCastOrNull<std::int32_t>(std::optional{handle}), handle->data());
    EXPECT_EQ(bufferCastOrNull<std::int32_t>(Handle{}), nullptr);
    EXPECT_EQ(bufferCastOrNull<std::int32_t>(std::optional<Handle>{}), nullptr);
    EXPECT_EQ(bufferCastOrNull<std::int32_t>(std::optional{Handle{}}), nullptr);
    EXPECT_THROW_WITH(bufferCastOrNull<float>(handle), std::bad_cast, "not float");
}

TEST(BufferCastOrNull, GivesNullForAnAbsentHandle)
{
    expectCastOrNull<IBuffer::SharedPtr, std::int32_t*>();
    expectCastOrNull<ITensor::SharedPtr, std::int32_t*>();
    expectCastOrNull<IBuffer::SharedConstPtr, std::int32_t const*>();
    expectCastOrNull<ITensor::SharedConstPtr, std::int32_t const*>();
}

TEST(BufferRange, SpansTheElementsThatABufferHadAtFirst)
{
    static_assert(std::ranges::contiguous_range<BufferRange<float>>);
    static_assert(!std::is_constructible_v<BufferRange<float>, IBuffer const&>);
    static_assert(!std::is_convertible_v<IBuffer&, BufferRange<float>>);

    auto const tensor = makeIota({2, 2});
    BufferRange<std::int32_t> range{*tensor};
    BufferRange<std::int32_t const> const reader{std::as_const(*tensor)};
    range[1] = 7;
    tensor->resize(1);
    EXPECT_EQ(range.size(), 4);
    EXPECT_EQ(reader[1], 7);
    EXPECT_EQ(std::vector(reader.begin(), reader.end()), (std::vector{0, 7, 2, 3}));
    EXPECT_EQ(range.cend() - range.cbegin(), 4);
    EXPECT_THROW(BufferRange<float>{*tensor}, std::bad_cast);
}

TEST(BufferRange, DeducesAnyElementTypeFromAPointer)
{
    std::array<std::string, 2> words{"a", "b"};
    BufferRange range{words.data(), words.size()};
    static_assert(std::is_same_v<decltype(range)::iterator, std::string*>);
    EXPECT_EQ(std::accumulate(range.begin(), range.end(), std::string{}), "ab");
}

TEST(MdspanCast, IndexesRowMajorAfterCheckingTypeAndRank)
{
    auto const view = ITensor::slice(makeIota({4, 3, 2}), 1, 2);
    auto const span = mdspanCast<std::int32_t, 3>(*view);
    auto const reader = mdspanCast<std::int32_t, 3>(std::as_const(*view));
    static_assert(std::is_trivially_copyable_v<decltype(span)>);
    static_assert(std::is_same_v<decltype(reader)::element_type, std::int32_t const>);
    EXPECT_EQ(span.extent(0), 2);
    EXPECT_EQ(span(1, 2, 0), 16);
    span(0, 1, 1) = -1;
    EXPECT_EQ(reader(0, 1, 1), -1);
    EXPECT_THROW_WITH((mdspanCast<std::int32_t, 2>(*view)), Error, "(2, 3, 2)", "rank 2");
    EXPECT_THROW_WITH((mdspanCast<float, 3>(*view)), std::bad_cast, "not float");
}

} // namespace
} // namespace tensorhold::test
