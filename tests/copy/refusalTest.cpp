// What `copy` refuses. Each error gives the values, and no byte moves.

#include "copy/region.h"
#include "support/expect.h"

#include <limits>

namespace tensorhold::test
{
namespace
{

class CopyRefusal : public WithCopyStream
{
protected:
    template <typename Check>
    void onEachRoute(Check const& check)
    {
        for (auto const route : mainRoutes())
        {
            SCOPED_TRACE(route);
            Region const from{route.from, kKiB};
            Region const to{route.to, kKiB};
            check(from, to);
            finish(stream);
            EXPECT_TRUE(from.isAsExpected());
            EXPECT_TRUE(to.isAsExpected());
        }
    }
};

TEST_F(CopyRefusal, ShapesThatDiffer)
{
    onEachRoute(
        [&](Region const& from, Region const& to)
        {
            auto const run = [&](Shape const& source, Shape const& destination)
            { copy(from.tensor(DataType::kFLOAT, source), to.tensor(DataType::kFLOAT, destination), stream); };
            EXPECT_THROW_WITH(run(dims({2, 3}), dims({3, 2})), Error, "(2, 3)", "(3, 2)");
            EXPECT_THROW_WITH(run(dims({2, 3}), dims({6})), Error, "(2, 3)", "(6)");
            EXPECT_THROW_WITH(run(dims({1, 3}), dims({2, 3})), Error, "(1, 3)", "(2, 3)");
            EXPECT_THROW_WITH(run(dims({}), dims({1})), Error, "()", "(1)");
            EXPECT_THROW_WITH(run(dims({0, 3}), dims({0, 4})), Error, "(0, 3)", "(0, 4)");
        });
}

TEST_F(CopyRefusal, TypesThatDifferUnlessConversionIsAskedFor)
{
    onEachRoute(
        [&](Region const& from, Region const& to)
        {
            auto const run = [&](DataType source, DataType destination, std::int64_t count)
            { copy(from.tensor(source, dims({count})), to.tensor(destination, dims({count})), stream); };
            EXPECT_THROW_WITH(run(DataType::kINT32, DataType::kINT64, 8), Error, "int32", "int64");
            EXPECT_THROW_WITH(run(DataType::kINT16, DataType::kUINT16, 8), Error, "uint16");
            EXPECT_THROW_WITH(run(DataType::kINT32, DataType::kINT64, 0), Error, "int32", "int64");
        });
}

TEST_F(CopyRefusal, ConversionsBetweenKindsOfType)
{
    onEachRoute(
        [&](Region const& from, Region const& to)
        {
            auto const run = [&](DataType source, DataType destination)
            { copy(from.tensor(source, dims({8})), to.tensor(destination, dims({8})), stream, Conversion::kALLOWED); };
            EXPECT_THROW_WITH(run(DataType::kFP8, DataType::kINT32), Error, "fp8", "int32");
            EXPECT_THROW_WITH(run(DataType::kINT8, DataType::kFP8_E5M2), Error, "int8", "fp8_e5m2");
            EXPECT_THROW_WITH(run(DataType::kINT4, DataType::kINT8), Error, "int4", "int8");
            EXPECT_THROW_WITH(run(DataType::kFP8, DataType::kE8M0), Error, "fp8", "e8m0");
            EXPECT_THROW_WITH(run(DataType::kCOMPLEX64, DataType::kCOMPLEX128), Error, "complex64", "complex128");
        });
}

TEST_F(CopyRefusal, ADestinationThatOverlapsItselfOrInterleaves)
{
    onEachRoute(
        [&](Region const& from, Region const& to)
        {
            auto const run = [&](Shape const& shape, Shape const& strides)
            { copy(from.tensor(DataType::kFLOAT, shape), to.tensor(DataType::kFLOAT, shape, strides, 512), stream); };
            EXPECT_THROW_WITH(run(dims({5}), dims({0})), Error, "(5)", "(0)");
            EXPECT_THROW_WITH(run(dims({3, 4}), dims({0, 1})), Error, "(3, 4)", "(0, 1)");
            EXPECT_THROW_WITH(run(dims({3, 4}), dims({3, 1})), Error, "(3, 4)", "(3, 1)");
            EXPECT_THROW_WITH(run(dims({3, 4}), dims({-3, 1})), Error, "(3, 4)", "(-3, 1)");
            EXPECT_THROW_WITH(run(dims({2, 2}), dims({4, -4})), Error, "(2, 2)", "(4, -4)");
            EXPECT_THROW_WITH(run(dims({2, 2, 2}), dims({3, 2, 1})), Error, "(2, 2, 2)", "(3, 2, 1)");
            EXPECT_THROW_WITH(run(dims({2, 3}), dims({3, 2})), Error, "(2, 3)", "(3, 2)");
        });
}

TEST_F(CopyRefusal, ADescriptionThatIsInvalid)
{
    onEachRoute(
        [&](Region const& from, Region const& to)
        {
            auto const source = from.tensor(DataType::kFLOAT, dims({3, 4}));
            auto const destination = to.tensor(DataType::kFLOAT, source.shape);
            using Damage = void (*)(TensorRef&);
            for (auto const damage : std::initializer_list<Damage>{[](TensorRef& tensor) { tensor.data = nullptr; },
                     [](TensorRef& tensor) { tensor.shape.d[0] = -3; },
                     [](TensorRef& tensor) { tensor.shape.nbDims = tensor.strides.nbDims = 9; },
                     [](TensorRef& tensor) { tensor.shape.nbDims = tensor.strides.nbDims = -1; },
                     [](TensorRef& tensor) { tensor.strides.nbDims = 1; },
                     [](TensorRef& tensor) { tensor.strides.d[0] = std::numeric_limits<std::int64_t>::max(); },
                     [](TensorRef& tensor) { tensor.type = static_cast<DataType>(40); }})
            {
                auto badSource = source;
                auto badDestination = destination;
                damage(badSource);
                damage(badDestination);
                EXPECT_THROW(copy(badSource, destination, stream), Error);
                EXPECT_THROW(copy(source, badDestination, stream), Error);
                EXPECT_THROW(copy(badSource, badDestination, stream), Error);
                EXPECT_THROW(fill(badDestination, 0, stream), Error);
            }
        });
}

TEST_F(CopyRefusal, KernelsForADeviceThatDoesNotExist)
{
    EXPECT_THROW_WITH(loadCopyKernels(99), Error, "99");
    EXPECT_THROW_WITH(loadCopyKernels(-2), Error, "-2");
}

} // namespace
} // namespace tensorhold::test
