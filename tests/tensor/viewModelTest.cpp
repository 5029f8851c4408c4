//! Applies random operations to a root and its views, and to a model in which a view is an offset and some extents.

#include "extents.h"
#include "fixtures.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <random>
#include <set>
#include <stdexcept>

namespace tensorhold::test
{
namespace
{

enum class Outcome
{
    kDone,
    kError,
    kOutOfRange
};

Outcome run(std::function<void()> const& action)
{
    try
    {
        action();
        return Outcome::kDone;
    }
    catch (Error const&)
    {
        return Outcome::kError;
    }
    catch (std::out_of_range const&)
    {
        return Outcome::kOutOfRange;
    }
}

//! A root, a tensor view or, without `tensor`, a buffer view, beside what the model says of it.
struct Node
{
    IBuffer::SharedPtr buffer;
    ITensor::SharedPtr tensor;
    std::int64_t offset{};
    Extents extents{};

    [[nodiscard]] std::int64_t size() const
    {
        return extents.empty() ? 0 : product(extents);
    }
};

class Walk
{
public:
    Walk(unsigned seed, ITensor::SharedPtr const& root)
        : mRandom{seed}
        , mNodes{{root, root, 0, {6, 4, 3}}}
    {
    }

    void step()
    {
        using Operation = void (Walk::*)(Node&);
        static constexpr std::array<Operation, 7> kTensorOperations{&Walk::sliceElements, &Walk::viewShape,
            &Walk::resize, &Walk::sliceRows, &Walk::sliceIndexed, &Walk::at, &Walk::reshape};
        mNodes.reserve(mNodes.size() + 1);
        auto& node = mNodes[pick(mNodes.size())];
        mOperation = pick(node.tensor ? kTensorOperations.size() : 3);
        if (pick(25) == 0)
        {
            node.buffer->release();
            node.extents.clear();
            mCapacity = isRoot(node) ? 0 : mCapacity;
        }
        else
        {
            (this->*kTensorOperations[mOperation])(node);
        }
        if (mNodes.size() > 8)
        {
            mNodes.erase(mNodes.begin() + between(1, 8));
        }
        std::for_each(mNodes.begin(), mNodes.end(), [this](Node const& each) { check(each); });
    }

    //! The pairs of operation and outcome that came up.
    std::set<std::pair<std::size_t, Outcome>> seen;

private:
    std::size_t pick(std::size_t count)
    {
        return mRandom() % count;
    }

    std::int64_t between(std::int64_t low, std::int64_t high)
    {
        return low + static_cast<std::int64_t>(pick(static_cast<std::size_t>(std::max(high, low) - low + 1)));
    }

    //! Mostly from 0 to `high`, and now and then just outside.
    std::int64_t around(std::int64_t high)
    {
        return pick(8) == 0 ? between(-1, high + 1) : between(0, high);
    }

    Extents randomExtents()
    {
        Extents extents(pick(10) == 0 ? 0 : 1 + pick(4));
        std::generate(
            extents.begin(), extents.end(), [this] { return pick(12) == 0 ? between(-1, 0) : between(1, 5); });
        return extents;
    }

    Extents randomIndex(Node const& node)
    {
        Extents index(pick(node.extents.size() + 2));
        index.resize(std::min<std::size_t>(index.size(), Shape::MAX_DIMS));
        for (std::size_t axis = 0; axis < index.size(); ++axis)
        {
            index[axis] = around(axis < node.extents.size() ? node.extents[axis] - 1 : 0);
        }
        return index;
    }

    [[nodiscard]] bool isRoot(Node const& node) const
    {
        return &node == mNodes.data();
    }

    [[nodiscard]] std::int64_t capacity(Node const& node) const
    {
        return std::max<std::int64_t>(mCapacity - node.offset, 0);
    }

    [[nodiscard]] bool fits(Node const& node, bool mayGrow = false) const
    {
        return std::none_of(node.extents.begin(), node.extents.end(), [](auto extent) { return extent < 0; })
            && (mayGrow || node.size() <= capacity(node));
    }

    bool expect(bool isLegal, Outcome otherwise, std::function<void()> const& action)
    {
        auto const outcome = run(action);
        EXPECT_EQ(outcome, isLegal ? Outcome::kDone : otherwise) << "operation " << mOperation;
        seen.emplace(mOperation, outcome);
        return isLegal && outcome == Outcome::kDone;
    }

    void add(Node child, bool isLegal, Outcome otherwise, std::function<ITensor::UniquePtr()> const& make)
    {
        if (expect(isLegal, otherwise, [&] { child.buffer = child.tensor = make(); }))
        {
            mNodes.push_back(std::move(child));
        }
    }

    void change(Node& node, Extents const& extents, bool isLegal, std::function<void()> const& action)
    {
        if (expect(isLegal, Outcome::kError, action))
        {
            node.extents = extents;
            mCapacity = isRoot(node) ? std::max(mCapacity, node.size()) : mCapacity;
        }
    }

    void sliceElements(Node& node)
    {
        auto const offset = around(node.size());
        auto const size = around(node.size() - offset);
        Node child{{}, {}, node.offset + offset, {size}};
        if (expect(offset >= 0 && size >= 0 && offset + size <= node.size(), Outcome::kOutOfRange,
                [&] { child.buffer = IBuffer::slice(node.buffer, offset, size); }))
        {
            mNodes.push_back(std::move(child));
        }
    }

    void viewShape(Node& node)
    {
        Node const child{{}, {}, node.offset, randomExtents()};
        add(child, fits(child), Outcome::kError, [&] { return ITensor::view(node.buffer, toShape(child.extents)); });
    }

    void resize(Node& node)
    {
        auto const size = between(0, capacity(node) + 4);
        bool const keepsShape = node.tensor && size == node.size();
        change(node, keepsShape ? node.extents : Extents{size}, keepsShape || isRoot(node) || size <= capacity(node),
            [&] { node.buffer->resize(size); });
    }

    void reshape(Node& node)
    {
        Node const changed{{}, {}, node.offset, randomExtents()};
        change(node, changed.extents, fits(changed, isRoot(node)),
            [&] { node.tensor->reshape(toShape(changed.extents)); });
    }

    void sliceRows(Node& node)
    {
        auto const rows = node.extents.empty() ? 0 : node.extents[0];
        auto const first = around(rows);
        auto const count = around(rows - first);
        Node child{{}, {}, node.offset, node.extents};
        if (!node.extents.empty())
        {
            child.offset += first * product(node.extents, 1);
            child.extents[0] = count;
        }
        add(child, first >= 0 && count >= 0 && first + count <= rows, Outcome::kOutOfRange,
            [&] { return ITensor::slice(node.tensor, first, count); });
    }

    //! Steps into one axis for each index, which may be as large as the extent plus `lastSlack` at the last.
    static std::optional<Node> descend(Node const& node, Extents const& index, std::int64_t lastSlack)
    {
        Node child{{}, {}, node.offset, node.extents};
        for (auto const& position : index)
        {
            if (child.extents.empty() || position < 0
                || position >= child.extents[0] + (&position == &index.back() ? lastSlack : 0))
            {
                return std::nullopt;
            }
            child.extents.erase(child.extents.begin());
            child.offset += position * product(child.extents);
        }
        return child;
    }

    void sliceIndexed(Node& node)
    {
        auto const index = randomIndex(node);
        auto const block = descend(node, index, 1);
        std::int64_t longest = node.extents.empty() ? 0 : 1;
        if (block && !index.empty())
        {
            longest = node.extents[index.size() - 1] - index.back();
        }
        auto const size = around(longest);
        auto child = block.value_or(Node{});
        child.extents.insert(child.extents.begin(), size);
        add(child, block && size <= longest && child.extents.size() <= Shape::MAX_DIMS && fits(child), Outcome::kError,
            [&] { return ITensor::slice(node.tensor, toShape(index), size); });
    }

    void at(Node& node)
    {
        auto const index = randomIndex(node);
        auto const block = descend(node, index, 0);
        auto child = block.value_or(Node{});
        child.extents = child.extents.empty() ? Extents{1} : child.extents;
        add(child, block && !node.extents.empty() && fits(child), Outcome::kError,
            [&] { return ITensor::at(node.tensor, toShape(index)); });
    }

    void check(Node const& node)
    {
        auto const& root = mNodes.front();
        EXPECT_EQ(node.buffer->getSize(), node.size());
        EXPECT_EQ(node.buffer->getCapacity(), capacity(node));
        EXPECT_TRUE(!node.tensor || node.tensor->shapeEquals(toShape(node.extents)))
            << node.tensor->getShape() << " should be " << toShape(node.extents);
        if (node.size() == 0)
        {
            EXPECT_EQ(node.buffer->data(), nullptr);
        }
        else if (root.size() == 0 || node.size() > capacity(node))
        {
            EXPECT_THROW_WITH(node.buffer->data(), Error, "BufferView::data");
        }
        else
        {
            auto* const first = bufferCast<std::int32_t>(*node.buffer);
            ASSERT_EQ(first, bufferCast<std::int32_t>(*root.buffer) + node.offset);
            std::fill_n(first, node.size(), 1); // For AddressSanitizer to judge.
        }
    }

    std::mt19937 mRandom;
    std::vector<Node> mNodes;    //!< The root comes first.
    std::int64_t mCapacity = 72; //!< The root's.
    std::size_t mOperation{};
};

void walkAtRandom(std::function<ITensor::SharedPtr(Shape const&)> const& makeRoot)
{
    std::set<std::pair<std::size_t, Outcome>> seen;
    for (unsigned seed = 1; seed <= 40; ++seed)
    {
        Walk walk{seed, makeRoot(Shape{3, {6, 4, 3}})};
        for (int step = 0; step < 200; ++step)
        {
            walk.step();
            ASSERT_FALSE(testing::Test::HasFailure()) << "seed " << seed << ", step " << step;
        }
        seen.merge(walk.seen);
    }
    EXPECT_EQ(seen.size(), 14) << "each of the 7 operations should both succeed and fail";
}

TEST(ViewModel, AgreesOnViewsOfAnOwner)
{
    walkAtRandom([](Shape const& shape) { return std::make_shared<HostTensor>(shape, DataType::kINT32); });
}

TEST(ViewModel, AgreesOnViewsOfAUsersTensor)
{
    walkAtRandom([](Shape const& shape) { return std::make_shared<VectorTensor>(shape); });
}

} // namespace
} // namespace tensorhold::test
