//! Conversions through the public `copy`. Each place must give the reference's bits, and so those of the others.

#include "convertCases.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/tensor/genericTensor.h"

#include <cfenv>

namespace tensorhold::test
{
namespace
{

//! Converts the first `count` inputs from one kind of memory to another, with both addresses `shift` bytes off.
template <typename Source, typename Destination>
testing::AssertionResult converts(ConversionCase const& pair, std::size_t count, std::size_t shift)
{
    Shape const shape{1, {static_cast<std::int64_t>(count)}};
    Source source{count + 64, pair.from};
    Destination destination{count + 64, pair.to};
    auto const shifted = [&](IBuffer& buffer)
    { return TensorRef::of(static_cast<std::byte*>(buffer.data()) + shift, buffer.getDataType(), shape); };
    HostBuffer output{count, pair.to};
    CudaStream const stream;
    copy(TensorRef::of(pair.input.data(), pair.from, shape), shifted(source), stream);
    copy(shifted(source), shifted(destination), stream, Conversion::kALLOWED);
    copy(shifted(destination), TensorRef::of(output), stream);
    stream.synchronize();
    return pair.matches(output.data(), count);
}

template <typename Source, typename Destination>
void expectAll()
{
    for (auto const& pair : conversionCases())
    {
        EXPECT_TRUE((converts<Source, Destination>(pair, pair.count, 0)));
        for (std::size_t const shift : {1, 2, 4, 8})
        {
            EXPECT_TRUE((converts<Source, Destination>(pair, 256 + 3 * shift, shift))) << "shifted by " << shift;
        }
    }
}

TEST(ConvertingCopy, GivesTheBitsOfTheReferenceOnTheHost)
{
    expectAll<HostBuffer, HostBuffer>();
}

TEST(ConvertingCopy, GivesTheBitsOfTheReferenceOnTheGpu)
{
    expectAll<StaticDeviceBuffer, StaticDeviceBuffer>();
}

TEST(ConvertingCopy, GivesTheBitsOfTheReferenceOnTheWayToTheGpu)
{
    expectAll<HostBuffer, StaticDeviceBuffer>();
}

TEST(ConvertingCopy, GivesTheBitsOfTheReferenceOnTheWayFromTheGpu)
{
    expectAll<StaticDeviceBuffer, HostBuffer>();
}

TEST(ConvertingCopy, RoundsToNearestWhateverModeTheThreadIsIn)
{
    double wide = 1 + 0x1p-30;
    float narrow = 0;
    std::fesetround(FE_UPWARD);
    copy({&wide, DataType::kDOUBLE}, {&narrow, DataType::kFLOAT}, {}, Conversion::kALLOWED);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    std::fesetround(FE_TONEAREST);
    EXPECT_EQ(narrow, 1.0F);
}

} // namespace
} // namespace tensorhold::test
