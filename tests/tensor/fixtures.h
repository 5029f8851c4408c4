#pragma once

#include "support/expect.h"
#include "tensorhold/tensor/genericTensor.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

namespace tensorhold::test
{

inline constexpr std::int64_t kHuge = std::int64_t{1} << 40;

//! A host tensor of int32 that holds 0, 1, 2 and so on.
inline ITensor::SharedPtr makeIota(std::initializer_list<std::int64_t> extents)
{
    auto tensor = std::make_shared<HostTensor>(ITensor::makeShape(extents), DataType::kINT32);
    BufferRange<std::int32_t> range{*tensor};
    std::iota(range.begin(), range.end(), 0);
    return tensor;
}

//! "(2, 3) from 6": the shape of a view of makeIota's result and, unless it is empty, its first value.
inline std::string describe(ITensor::SharedConstPtr const& tensor)
{
    EXPECT_EQ(tensor->getSize(), ITensor::volumeNonNegative(tensor->getShape()));
    auto const* const first = bufferCast<std::int32_t>(*tensor);
    return ITensor::toString(tensor->getShape()) + (first != nullptr ? " from " + std::to_string(*first) : "");
}

//! A user's tensor, which overrides the pure virtual functions and nothing else.
class VectorTensor : public ITensor
{
public:
    explicit VectorTensor(Shape const& shape)
    {
        VectorTensor::reshape(shape);
    }

    void* data() override
    {
        return mSize != 0 ? mValues.data() : nullptr;
    }

    [[nodiscard]] void const* data() const override
    {
        return mSize != 0 ? mValues.data() : nullptr;
    }

    [[nodiscard]] std::size_t getSize() const override
    {
        return mSize;
    }

    [[nodiscard]] std::size_t getCapacity() const override
    {
        return mValues.size();
    }

    [[nodiscard]] DataType getDataType() const override
    {
        return DataType::kINT32;
    }

    [[nodiscard]] MemoryType getMemoryType() const override
    {
        return MemoryType::kCPU;
    }

    [[nodiscard]] Shape const& getShape() const override
    {
        return mShape;
    }

    void reshape(Shape const& shape) override
    {
        mSize = volumeNonNegative(shape);
        mShape = shape;
        if (mSize > mValues.size())
        {
            mValues = std::vector<std::int32_t>(mSize);
        }
    }

    void release() override
    {
        mValues = std::vector<std::int32_t>{};
        reshape({});
    }

    //! Imitates a subclass with a bug.
    void claimShape(Shape const& shape)
    {
        mShape = shape;
    }

private:
    std::vector<std::int32_t> mValues;
    std::size_t mSize{};
    Shape mShape{};
};

} // namespace tensorhold::test
