#include "fixtures.h"
#include "tensorhold/tensor/tensorView.h"

#include <stdexcept>

namespace tensorhold::test
{
namespace
{

using std::out_of_range;

static_assert(std::is_same_v<TensorView::Base, BufferView> && !std::is_copy_constructible_v<TensorView>);

TEST(BufferView, CoversARangeAndCanGrowToTheParentsCapacity)
{
    auto const parent = makeIota({10});
    auto const view = IBuffer::slice(parent, 4, 2);
    EXPECT_EQ(view->data(), parent->data(4));
    EXPECT_EQ(view->getSizeInBytes(), 8);
    EXPECT_EQ(view->getDataType(), DataType::kINT32);
    EXPECT_EQ(view->getCapacity(), 6);
    view->resize(6);
    EXPECT_THROW_WITH(view->resize(7), Error, "7 elements", "capacity of 6");
    EXPECT_EQ(view->getSize(), 6);
    EXPECT_EQ(IBuffer::slice(parent, 7)->getSize(), 3);
    EXPECT_EQ(IBuffer::slice(parent, 10)->data(), nullptr);
}

TEST(BufferView, IsSlicedWithinTheSizeButViewedWithinTheCapacity)
{
    auto const parent = makeIota({10});
    parent->resize(6);
    EXPECT_THROW_WITH(IBuffer::slice(parent, 4, 3), out_of_range, "3 elements", "offset 4", "size 6");
    EXPECT_THROW_WITH(IBuffer::slice(parent, 7), out_of_range, "offset 7", "size 6");
    EXPECT_THROW_WITH(IBuffer::slice(parent, 2, SIZE_MAX), out_of_range, "18446744073709551615");
    EXPECT_THROW_WITH(BufferView(parent, SIZE_MAX, 2), out_of_range, "18446744073709551615");
    EXPECT_EQ(IBuffer::view(parent)->getSize(), 6);
    EXPECT_EQ(IBuffer::view(parent, 10)->data(), parent->data());
    EXPECT_THROW_WITH(IBuffer::view(parent, 11), Error, "11 elements", "capacity of 10");
    EXPECT_EQ(parent.use_count(), 1);
}

TEST(BufferView, LeavesItsParentAloneWhenReleased)
{
    auto const parent = makeIota({10});
    auto const view = IBuffer::slice(parent, 4, 2);
    view->release();
    EXPECT_EQ(view->getSize(), 0);
    EXPECT_EQ(view->data(), nullptr);
    EXPECT_EQ(describe(parent), "(10) from 0");
    EXPECT_EQ(parent.use_count(), 2);
    view->resize(3);
    EXPECT_EQ(view->data(), parent->data(4));
}

TEST(BufferView, FollowsItsRootAndRefusesMemoryThatIsGone)
{
    for (auto const& root : {makeIota({10}), ITensor::SharedPtr{std::make_shared<VectorTensor>(Shape{1, {10}})}})
    {
        auto const view = IBuffer::slice(root, 4, 2);
        root->resize(1000);
        EXPECT_EQ(view->data(), root->data(4));
        EXPECT_EQ(view->getCapacity(), 996);
        root->resize(0);
        EXPECT_THROW_WITH(view->data(), Error, "2 elements", "offset 4", "root is empty");
        root->release();
        EXPECT_EQ(view->getCapacity(), 0);
        root->resize(5);
        EXPECT_THROW_WITH(std::as_const(*view).data(), Error, "2 elements", "offset 4", "capacity of 5");
        view->resize(1);
        EXPECT_EQ(view->data(), root->data(4));
    }
}

TEST(BufferView, FollowsARootThatIsMovedFromOrAssignedTo)
{
    auto const root = std::make_shared<HostBuffer>(8, DataType::kINT64);
    auto const view = IBuffer::slice(root, 3, 5);
    HostBuffer const taker{std::move(*root)};
    EXPECT_THROW_WITH(view->data(), Error, "root is empty");
    *root = HostBuffer{8, DataType::kINT8};
    EXPECT_EQ(view->getDataType(), DataType::kINT8);
    EXPECT_EQ(view->data(), root->data(3));
    *root = HostBuffer{8, DataType::kINT4};
    EXPECT_THROW_WITH(view->data(), Error, "element 3", "inside a byte");
}

TEST(BufferView, LinksToTheRootAndNotToTheViewsBetween)
{
    auto root = makeIota({10});
    std::weak_ptr<ITensor> const rootWatch = root;
    IBuffer::SharedPtr middle = IBuffer::slice(root, 2, 6);
    std::weak_ptr<IBuffer> const middleWatch = middle;
    auto child = IBuffer::slice(middle, 1, 4);
    middle->release();
    middle.reset();
    root.reset();
    EXPECT_TRUE(middleWatch.expired());
    EXPECT_EQ(*bufferCast<std::int32_t>(*child), 3);
    EXPECT_EQ(child->getCapacity(), 7);
    child.reset();
    EXPECT_TRUE(rootWatch.expired());
}

TEST(BufferView, OfAPackedTypeStartsOnAByte)
{
    auto const parent = std::make_shared<HostTensor>(Shape{2, {4, 3}}, DataType::kFP4);
    EXPECT_EQ(IBuffer::slice(parent, 4, 3)->data(), static_cast<char*>(parent->data()) + 2);
    EXPECT_EQ(ITensor::slice(parent, 2, 1)->data(), static_cast<char*>(parent->data()) + 3);
    EXPECT_EQ(ITensor::slice(parent, 2, 1)->getSizeInBytes(), 2);
    EXPECT_THROW_WITH(IBuffer::slice(parent, 5, 2), Error, "element 5", "fp4 has 4 bits");
    EXPECT_THROW_WITH(ITensor::at(parent, {1}), Error, "element 3", "inside a byte");
}

TEST(TensorView, TakesRowsOfAxisZero)
{
    auto const parent = makeIota({8, 4});
    EXPECT_EQ(describe(ITensor::slice(parent, 2, 3)), "(3, 4) from 8");
    EXPECT_EQ(describe(ITensor::slice(parent, 6)), "(2, 4) from 24");
    EXPECT_EQ(describe(ITensor::slice(parent, 8, 0)), "(0, 4)");
    EXPECT_EQ(describe(std::make_shared<TensorView>(parent, 7, 1)), "(1, 4) from 28");
    EXPECT_EQ(ITensor::slice(parent, 6)->getCapacity(), 8);
    EXPECT_THROW_WITH(ITensor::slice(parent, 6, 4), out_of_range, "4 rows from offset 6 do not fit in shape (8, 4)");
    EXPECT_THROW_WITH(ITensor::slice(parent, 9), out_of_range, "offset 9", "(8, 4)");
    EXPECT_THROW_WITH(ITensor::slice(parent, 1, SIZE_MAX), out_of_range, "18446744073709551615 rows");
    EXPECT_THROW_WITH(ITensor::slice(parent, std::size_t{1} << 62, 1), out_of_range, "4611686018427387904");
}

TEST(TensorView, SlicesEmptyTensorsByTheirRows)
{
    EXPECT_EQ(describe(ITensor::slice(makeIota({}), 0, 0)), "()");
    EXPECT_EQ(describe(ITensor::slice(makeIota({0}), 0, 0)), "(0)");
    EXPECT_EQ(describe(ITensor::slice(makeIota({0, 0}), 0, 0)), "(0, 0)");
    EXPECT_EQ(describe(ITensor::slice(makeIota({3, 0}), 1)), "(2, 0)");
    EXPECT_EQ(ITensor::slice(makeIota({3, INT64_MAX, 4, 0}), 1)->getDimension<0>(), 2);
    EXPECT_THROW_WITH(ITensor::slice(makeIota({3, 0}), 2, 2), out_of_range, "(3, 0)");
    EXPECT_THROW_WITH(ITensor::slice(makeIota({}), 0, 1), out_of_range, "()");
}

TEST(TensorView, HasAShapeOfItsOwnWithinTheCapacity)
{
    auto const parent = makeIota({4, 6});
    ITensor::SharedPtr const view = ITensor::view(parent);
    view->reshape(Shape{3, {2, 2, 2}});
    EXPECT_THROW_WITH(view->reshape(Shape{2, {5, 5}}), Error, "25 elements", "(5, 5)", "capacity of 24");
    EXPECT_THROW_WITH(view->resize(25), Error, "capacity of 24");
    EXPECT_EQ(describe(view), "(2, 2, 2) from 0");
    EXPECT_EQ(describe(parent), "(4, 6) from 0");
    EXPECT_EQ(describe(ITensor::view(view, Shape{2, {12, 2}})), "(12, 2) from 0");
    EXPECT_THROW_WITH(ITensor::view(view, Shape{1, {25}}), Error, "ITensor::view", "capacity of 24");
    EXPECT_THROW_WITH(ITensor::view(view, Shape{2, {-1, -1}}), Error, "(-1, -1)");
}

TEST(TensorView, GivesAShapeToARangeOfABuffer)
{
    IBuffer::SharedPtr const parent = makeIota({10});
    EXPECT_EQ(describe(std::make_shared<TensorView>(parent, 3, 4, Shape{2, {2, 3}})), "(2, 3) from 3");
    EXPECT_THROW_WITH(TensorView(parent, 8, 4, Shape{1, {1}}), out_of_range, "offset 8");
    EXPECT_THROW_WITH(TensorView(parent, 8, 2, Shape{1, {3}}), Error, "capacity of 2");
    EXPECT_EQ(parent.use_count(), 1);
}

TEST(TensorView, RefusesAParentThatReportsAnImpossibleShape)
{
    auto const parent = std::make_shared<VectorTensor>(Shape{2, {2, 3}});
    for (auto const& shape :
        {Shape{9, {}}, Shape{-1, {}}, Shape{2, {-2, 3}}, Shape{2, {2, -3}}, Shape{2, {4, INT64_MAX}}})
    {
        parent->claimShape(shape);
        EXPECT_THROW_WITH(ITensor::slice(parent, 0, 1), Error, "ITensor::slice");
        EXPECT_THROW_WITH(ITensor::at(parent, {0}), Error, "ITensor::at");
    }
    parent->claimShape(Shape{2, {4, 3}});
    EXPECT_THROW_WITH(ITensor::slice(parent, 1, 2), out_of_range, "size 6");
}

TEST(Views, RefuseANullParent)
{
    ITensor::SharedPtr const null;
    EXPECT_THROW_WITH(IBuffer::slice(null, 0, 0), Error, "IBuffer::slice", "null");
    EXPECT_THROW_WITH(IBuffer::slice(nullptr, 0), Error, "IBuffer::slice", "null");
    EXPECT_THROW_WITH(IBuffer::view(IBuffer::UniqueConstPtr{}), Error, "IBuffer::view", "null");
    EXPECT_THROW_WITH(IBuffer::view({}, 0), Error, "IBuffer::view", "null");
    EXPECT_THROW_WITH(ITensor::slice(null, 0, 0), Error, "ITensor::slice", "null");
    EXPECT_THROW_WITH(ITensor::slice(ITensor::SharedConstPtr{}, 0), Error, "ITensor::slice", "null");
    EXPECT_THROW_WITH(ITensor::slice(null, {0}, 0), Error, "ITensor::slice", "null");
    EXPECT_THROW_WITH(ITensor::slice(null, {0}), Error, "ITensor::slice", "null");
    EXPECT_THROW_WITH(ITensor::at(null, {0}), Error, "ITensor::at", "null");
    EXPECT_THROW_WITH(ITensor::view(null), Error, "ITensor::view", "null");
    EXPECT_THROW_WITH(ITensor::view(null, Shape{}), Error, "ITensor::view", "null");
    EXPECT_THROW_WITH(ITensor::flattenN(null), Error, "ITensor::flattenN", "null");
    EXPECT_THROW_WITH(BufferView(null, 0, 0), Error, "null");
    EXPECT_THROW_WITH(TensorView(null, 0, 0), Error, "null");
    EXPECT_THROW_WITH(TensorView(null, 0, 0, Shape{}), Error, "null");
}

//! Runs every form of view on what `make` gives, a (4, 3) tensor, and checks the type and the size of each result.
template <typename BufferPtr, typename TensorPtr, typename Make>
void expectViewTypes(Make const& make)
{
    auto const bufferSize = [](std::same_as<BufferPtr> auto view) { return view->getSize(); };
    auto const tensorSize = [](std::same_as<TensorPtr> auto view) { return view->getSize(); };
    std::vector const sizes{bufferSize(IBuffer::slice(make(), 1, 2)), bufferSize(IBuffer::slice(make(), 1)),
        bufferSize(IBuffer::view(make())), bufferSize(IBuffer::view(make(), 5)),
        tensorSize(ITensor::slice(make(), 1, 2)), tensorSize(ITensor::slice(make(), 1)),
        tensorSize(ITensor::view(make())), tensorSize(ITensor::view(make(), Shape{1, {7}})),
        tensorSize(ITensor::slice(make(), {1, 1}, 2)), tensorSize(ITensor::slice(make(), Shape{2, {1, 1}}, 1)),
        tensorSize(ITensor::slice(make(), {3})), tensorSize(ITensor::slice(make(), Shape{1, {2}})),
        tensorSize(ITensor::at(make(), {1})), tensorSize(ITensor::at(make(), Shape{2, {1, 1}}))};
    EXPECT_EQ(sizes, (std::vector<std::size_t>{2, 11, 12, 5, 6, 9, 12, 7, 2, 1, 3, 6, 3, 1}));
}

TEST(Views, AreConstExactlyWhenTheirParentIs)
{
    auto const makeUnique = [] { return std::make_unique<HostTensor>(Shape{2, {4, 3}}, DataType::kINT8); };
    std::shared_ptr<HostTensor> const shared = makeUnique();
    ITensor::SharedConstPtr const constView = ITensor::view(shared);
    expectViewTypes<IBuffer::UniquePtr, ITensor::UniquePtr>([&]() -> auto const& { return shared; });
    expectViewTypes<IBuffer::UniquePtr, ITensor::UniquePtr>(makeUnique);
    expectViewTypes<IBuffer::UniqueConstPtr, ITensor::UniqueConstPtr>([&]() -> auto const& { return constView; });
    expectViewTypes<IBuffer::UniqueConstPtr, ITensor::UniqueConstPtr>(
        [&] { return std::unique_ptr<HostTensor const>{makeUnique()}; });
    static_assert(!std::is_convertible_v<ITensor::SharedConstPtr, ViewParent<ITensor>>);
    static_assert(!std::is_convertible_v<ITensor::UniquePtr&, ViewParent<ITensor>>);
}

TEST(Views, ConsumeAParentThatIsMovedIn)
{
    auto parent = makeIota({4});
    std::weak_ptr<ITensor> const watch = parent;
    auto middle = ITensor::slice(std::move(parent), 1);
    auto child = ITensor::slice(std::move(middle), 1);
    EXPECT_EQ(watch.use_count(), 1);
    child.reset();
    EXPECT_TRUE(watch.expired());
}

TEST(UserTensor, GetsTheRestOfTheInterfaceFromThePureFunctions)
{
    ITensor::SharedPtr const tensor = std::make_shared<VectorTensor>(Shape{2, {4, 3}});
    EXPECT_EQ(tensor->getSizeInBytes(), 48);
    EXPECT_EQ(tensor->getDevice(), -1);
    EXPECT_STREQ(tensor->getDataTypeName(), "int32");
    EXPECT_STREQ(tensor->getMemoryTypeName(), "CPU");
    EXPECT_EQ(ITensor::at(tensor, {2, 1})->data(), tensor->data(7));
    tensor->resize(5);
    EXPECT_TRUE(tensor->shapeEquals({5}));
}

} // namespace
} // namespace tensorhold::test
