#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace tensorhold
{

//! A sequence of numbers, which starts as one 0, that finds the first of at least some value in logarithmic time.
//! Invariant: node n is the larger of nodes 2n and 2n + 1; the sequence is the last level, padded with zeros.
class MaxTree
{
public:
    [[nodiscard]] std::size_t getLargest() const noexcept
    {
        return mNodes[1];
    }

    [[nodiscard]] std::size_t operator[](std::size_t index) const noexcept
    {
        return mNodes[mWidth + index];
    }

    //! `least` is above 0, and not above the largest.
    [[nodiscard]] std::size_t findFirst(std::size_t least) const noexcept
    {
        std::size_t node = 1;
        while (node < mWidth)
        {
            node = 2 * node + (mNodes[2 * node] < least ? 1 : 0);
        }
        return node - mWidth;
    }

    //! Makes a number at least `value`.
    void raise(std::size_t index, std::size_t value) noexcept
    {
        for (auto node = mWidth + index; node != 0 && mNodes[node] < value; node /= 2)
        {
            mNodes[node] = value;
        }
    }

    void set(std::size_t index, std::size_t value) noexcept
    {
        mNodes[mWidth + index] = value;
        update(index, index);
    }

    //! Makes room for `count` numbers.
    void reserve(std::size_t count)
    {
        while (mWidth < count)
        {
            mNodes.resize(4 * mWidth);
            std::copy_n(&mNodes[mWidth], mWidth, &mNodes[2 * mWidth]);
            mWidth *= 2;
            update(0, mWidth - 1);
        }
    }

    //! Repeats a number of a sequence that has `count`, and room for one more.
    void repeat(std::size_t index, std::size_t count) noexcept
    {
        auto* const numbers = &mNodes[mWidth];
        std::copy_backward(numbers + index, numbers + count, numbers + count + 1);
        update(index, count);
    }

    void erase(std::size_t index, std::size_t count) noexcept
    {
        auto* const numbers = &mNodes[mWidth];
        *std::copy(numbers + index + 1, numbers + count, numbers + index) = 0;
        update(index, count - 1);
    }

private:
    //! Recomputes what lies above the numbers from `first` to `last`, inclusive.
    void update(std::size_t first, std::size_t last) noexcept
    {
        for (first += mWidth, last += mWidth; first > 1; first /= 2, last /= 2)
        {
            for (auto node = first / 2; node <= last / 2; ++node)
            {
                mNodes[node] = std::max(mNodes[2 * node], mNodes[2 * node + 1]);
            }
        }
    }

    std::size_t mWidth = 1; //!< A power of two.
    std::vector<std::size_t> mNodes{0, 0};
};

} // namespace tensorhold
