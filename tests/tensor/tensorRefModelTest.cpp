//! Applies random operations to a TensorRef, and to a model that lists the first bit of each element.

#include "extents.h"
#include "tensorhold/core/error.h"
#include "tensorhold/tensor/tensorRef.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <optional>
#include <random>
#include <utility>
#include <vector>

namespace tensorhold::test
{
namespace
{

using Numbers = std::vector<std::int64_t>;

constexpr std::array kTypes{DataType::kFP4, DataType::kINT4, DataType::kFP6_E2M3, DataType::kINT8, DataType::kHALF,
    DataType::kBF16, DataType::kFLOAT, DataType::kCOMPLEX128};

std::byte modelledMemory[1 << 16];

std::int64_t widthOf(DataType type)
{
    return static_cast<std::int64_t>(common::getDTypeSizeInBits(type));
}

std::int64_t dot(Numbers const& index, std::int64_t const* strides)
{
    return std::inner_product(index.begin(), index.end(), strides, std::int64_t{0});
}

struct Model
{
    DataType type;
    Numbers extents;
    Numbers bits{}; //!< From the start of `modelledMemory`, in row-major order.

    bool operator==(Model const&) const = default;

    static Model tabulate(DataType type, Numbers const& extents, std::function<std::int64_t(Numbers)> const& locate)
    {
        Model model{type, extents};
        for (std::int64_t flat = 0, count = product(extents); flat < count; ++flat)
        {
            auto index = extents;
            for (auto axis = std::ssize(index) - 1, rest = flat; axis >= 0; rest /= extents[axis--])
            {
                index[axis] = rest % extents[axis];
            }
            model.bits.push_back(locate(index));
        }
        return model;
    }

    static Model of(TensorRef const& ref)
    {
        auto const first = (static_cast<std::byte*>(ref.data) - modelledMemory) * 8;
        return tabulate(ref.type, {ref.shape.d, ref.shape.d + ref.shape.nbDims},
            [&](Numbers const& index) { return first + dot(index, ref.strides.d) * widthOf(ref.type); });
    }

    [[nodiscard]] std::int64_t at(Numbers const& index) const
    {
        std::int64_t flat = 0;
        for (std::size_t axis = 0; axis < extents.size(); ++axis)
        {
            flat = flat * extents[axis] + index[axis];
        }
        return bits.at(flat);
    }

    //! `back` turns an index of the result into one of this.
    Model view(Numbers const& newExtents, std::function<void(Numbers&)> const& back) const
    {
        return tabulate(type, newExtents, [&](Numbers index) { return back(index), at(index); });
    }

    //! True if an address and strides can describe it.
    [[nodiscard]] bool isStrided() const
    {
        if (bits.empty())
        {
            return true;
        }
        Numbers steps;
        for (std::size_t axis = 0; axis < extents.size(); ++axis)
        {
            Numbers index(extents.size());
            index[axis] = extents[axis] > 1 ? 1 : 0;
            steps.push_back((at(index) - bits[0]) / widthOf(type) * widthOf(type));
        }
        return bits[0] % 8 == 0
            && *this
            == tabulate(type, extents, [&](Numbers const& index) { return bits[0] + dot(index, steps.data()); });
    }
};

//! An operation, and its result unless the arguments are wrong.
struct Step
{
    std::function<TensorRef(TensorRef const&)> apply;
    std::optional<Model> expected{};
};

class TensorRefModel : public testing::Test
{
protected:
    std::mt19937 random{1};
    Model model{};
    int axis{};        //!< As passed: may be negative or out of range.
    int position = -1; //!< The same counted from the front, or -1.

    int draw(std::int64_t least, std::int64_t most)
    {
        return static_cast<int>(least + static_cast<std::int64_t>(random() % (most - least + 1)));
    }

    Step narrow()
    {
        auto const extent = position >= 0 ? model.extents[position] : 1;
        auto const start = draw(-1, extent);
        auto const length = draw(0, 9) == 0 ? draw(-1, 0) : draw(1, extent - start + 1);
        Step step{[=, this](TensorRef const& ref) { return ref.narrow(axis, start, length); }};
        if (position >= 0 && start >= 0 && length >= 0 && start + length <= extent)
        {
            auto extents = model.extents;
            extents[position] = length;
            step.expected = model.view(extents, [&](Numbers& index) { index[position] += start; });
        }
        return step;
    }

    Step select()
    {
        auto const fixed = draw(-1, position >= 0 ? model.extents[position] : 1);
        Step step{[=, this](TensorRef const& ref) { return ref.select(axis, fixed); }};
        if (position >= 0 && fixed >= 0 && fixed < model.extents[position])
        {
            auto extents = model.extents;
            extents.erase(extents.begin() + position);
            step.expected = model.view(extents, [&](Numbers& index) { index.insert(index.begin() + position, fixed); });
        }
        return step;
    }

    Step flip()
    {
        Step step{[this](TensorRef const& ref) { return ref.flip(axis); }};
        if (position >= 0)
        {
            step.expected = model.view(model.extents,
                [&](Numbers& index) { index[position] = model.extents[position] - 1 - index[position]; });
        }
        return step;
    }

    Step permute()
    {
        auto const rank = static_cast<int>(model.extents.size());
        std::vector<int> order(rank);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::shuffle(order, random);
        std::vector<int> axes;
        Numbers extents;
        for (auto const from : order)
        {
            axes.push_back(from - rank * draw(0, 1));
            extents.push_back(model.extents[from]);
        }
        std::optional expected = model.view(extents,
            [&](Numbers& index)
            {
                auto const permuted = index;
                for (int to = 0; to < rank; ++to)
                {
                    index[order[to]] = permuted[to];
                }
            });
        if (draw(0, 4) == 0)
        {
            // One axis twice, or one too many.
            axes.resize(rank < 2 ? rank + 1 : rank);
            axes.back() = axes.front();
            expected.reset();
        }
        return {[=](TensorRef const& ref) { return ref.permute(axes); }, expected};
    }

    Step expand()
    {
        auto const added = model.extents.size() < Shape::MAX_DIMS && model.bits.size() < 32 ? draw(0, 1) : 0;
        auto extents = model.extents;
        auto fits = true;
        if (position >= 0)
        {
            extents[position] = draw(-1, 3);
            fits = extents[position] == model.extents[position]
                || (model.extents[position] == 1 && extents[position] >= 0);
        }
        extents.insert(extents.begin(), added, draw(1, 3));
        Step step{[=](TensorRef const& ref) { return ref.expand(toShape(extents)); }};
        if (fits)
        {
            step.expected = model.view(extents,
                [&](Numbers& index)
                {
                    index.erase(index.begin(), index.begin() + added);
                    std::ranges::transform(index, model.extents, index.begin(), std::modulus{});
                });
        }
        return step;
    }

    Step reshape()
    {
        Numbers extents(draw(0, Shape::MAX_DIMS));
        for (auto left = std::ssize(model.bits); auto& extent : extents)
        {
            extent = &extent == &extents.back() ? left : std::gcd(left, draw(1, 6));
            left /= std::max<std::int64_t>(extent, 1);
        }
        auto asked = extents;
        if (!extents.empty() && draw(0, 1) == 0)
        {
            (model.bits.empty() ? asked.back() : asked[draw(0, std::ssize(asked) - 1)]) = -1;
        }
        Step step{[=](TensorRef const& ref) { return ref.reshape(toShape(asked)); }};
        if (product(extents) == std::ssize(model.bits))
        {
            step.expected = Model{model.type, extents, model.bits};
        }
        return step;
    }

    Step reinterpret()
    {
        auto const type = kTypes[draw(0, kTypes.size() - 1)];
        auto const from = widthOf(model.type);
        auto const to = widthOf(type);
        Step step{[=](TensorRef const& ref) { return ref.reinterpret(type); }};
        auto extents = model.extents;
        if (from == to)
        {
            step.expected = Model{type, extents, model.bits};
        }
        else if (!extents.empty() && extents.back() * from % to == 0)
        {
            auto const locate = [&](Numbers index, std::int64_t width)
            {
                auto const column = std::exchange(index.back(), 0);
                return model.at(index) + column * width;
            };
            if (model
                == Model::tabulate(model.type, extents, [&](Numbers const& index) { return locate(index, from); }))
            {
                extents.back() = extents.back() * from / to;
                step.expected = Model::tabulate(type, extents, [&](Numbers const& index) { return locate(index, to); });
            }
        }
        return step;
    }
};

TEST_F(TensorRefModel, AgreesOnEveryResultAndEveryRefusal)
{
    std::array<std::function<Step()>, 7> const operations{[this] { return narrow(); }, [this] { return select(); },
        [this] { return flip(); }, [this] { return permute(); }, [this] { return expand(); },
        [this] { return reshape(); }, [this] { return reinterpret(); }};
    std::array<std::array<int, 2>, operations.size()> outcomes{};
    for (int round = 0; round < 2000; ++round)
    {
        Numbers extents(draw(0, 3));
        std::ranges::generate(extents, [&] { return draw(1, 4); });
        auto ref = TensorRef::of(modelledMemory, kTypes[draw(0, kTypes.size() - 1)], toShape(extents));
        std::int64_t next = 0;
        model = Model::tabulate(ref.type, extents, [&](Numbers const&) { return widthOf(ref.type) * next++; });
        for (int turn = 0; turn < 10 && model.bits.size() < 200; ++turn)
        {
            auto const rank = ref.shape.nbDims;
            axis = draw(-rank - 1, rank);
            position = axis >= rank ? -1 : axis < 0 ? axis + rank : axis;
            auto const operation = draw(0, operations.size() - 1);
            SCOPED_TRACE(testing::Message() << "round " << round << ", turn " << turn << ", operation " << operation
                                            << " on " << ref.shape << " by " << ref.strides);
            auto const step = operations[operation]();
            auto const isPossible = step.expected && step.expected->isStrided();
            ++outcomes[operation][isPossible];
            if (!isPossible)
            {
                ASSERT_THROW(step.apply(ref), Error);
                continue;
            }
            ASSERT_NO_THROW(ref = step.apply(ref));
            model = *step.expected;
            ASSERT_TRUE(Model::of(ref) == model) << "got " << ref.shape << " by " << ref.strides;
            ASSERT_EQ(ref.getSize(), model.bits.size());
            auto const isGap = [&](auto bit, auto nextBit) { return nextBit != bit + widthOf(ref.type); };
            ASSERT_EQ(ref.isContiguous(), std::ranges::adjacent_find(model.bits, isGap) == model.bits.end());
        }
    }
    for (auto const [refused, done] : outcomes)
    {
        EXPECT_GT(std::min(refused, done), 50);
    }
}

} // namespace
} // namespace tensorhold::test
