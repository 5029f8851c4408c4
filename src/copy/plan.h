#pragma once

#include "tensorhold/tensor/tensorRef.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tensorhold
{

//! The addresses from a tensor's lowest byte to its highest.
struct ByteSpan
{
    std::byte const* begin{};
    std::int64_t size{};

    [[nodiscard]] bool overlaps(ByteSpan other) const noexcept
    {
        return begin < other.begin + other.size && other.begin < begin + size;
    }
};

//! A copy as runs of units that are adjacent on both sides, repeated along axes. Never empty.
//! A unit is a byte, or an element if the copy converts.
struct CopyPlan
{
    struct Axis
    {
        std::int64_t extent;
        std::int64_t source; //!< The stride in bytes.
        std::int64_t destination;
    };

    std::byte const* source{};
    std::byte* destination{};
    std::int64_t run{};
    DataType sourceType = DataType::kUINT8; //!< Of a unit.
    DataType destinationType = DataType::kUINT8;
    std::int64_t sourceUnit = 1; //!< In bytes.
    std::int64_t destinationUnit = 1;
    std::size_t rank{};
    std::array<Axis, Shape::MAX_DIMS> axes; //!< Innermost first.

    [[nodiscard]] static CopyPlan ofBytes(void const* source, void* destination, std::int64_t bytes) noexcept
    {
        CopyPlan plan;
        plan.source = static_cast<std::byte const*>(source);
        plan.destination = static_cast<std::byte*>(destination);
        plan.run = bytes;
        return plan;
    }

    [[nodiscard]] bool converts() const noexcept
    {
        return sourceType != destinationType;
    }

    //! True for one run of bytes.
    [[nodiscard]] bool isFlat() const noexcept
    {
        return rank == 0 && !converts();
    }

    [[nodiscard]] std::span<Axis const> getAxes() const noexcept
    {
        return {axes.data(), rank};
    }

    [[nodiscard]] std::int64_t getUnits() const noexcept;
    [[nodiscard]] ByteSpan getSourceSpan() const noexcept;
    [[nodiscard]] ByteSpan getDestinationSpan() const noexcept;

    //! False if the two sides lie apart, or interleave as two bands of one matrix do.
    [[nodiscard]] bool mayOverlap() const noexcept;

    //! Drops unit axes, orders the rest by rising and positive destination stride, and merges what it can.
    void simplify() noexcept;
};

//! The simplified plan for two valid tensors that have one shape, with elements, and equal or convertible types.
//! Throws Error, naming `operation`, if the destination overlaps itself or a run of a packed type is not whole bytes.
[[nodiscard]] CopyPlan planCopy(TensorRef const& source, TensorRef const& destination, char const* operation);

//! A plan cut into pieces that follow the order of its axes.
class Pieces
{
public:
    Pieces(CopyPlan const& whole, std::int64_t mostUnits) noexcept;

    [[nodiscard]] std::size_t size() const noexcept
    {
        return static_cast<std::size_t>(mCount);
    }

    [[nodiscard]] CopyPlan operator[](std::size_t index) const noexcept;

private:
    CopyPlan mWhole;
    std::size_t mInner{};   //!< How many of the run and the axes after it each piece has whole.
    std::int64_t mStep{};   //!< A piece's extent along the next one.
    std::int64_t mSteps{1}; //!< Pieces along it.
    std::int64_t mCount{1};
};

//! One copy as two, through dense memory that is laid out in the order of the plan's axes.
struct Relay
{
    enum class Convert : std::uint8_t
    {
        kIN,
        kOUT
    };

    Relay(CopyPlan const& plan, void* dense, Convert where) noexcept;

    [[nodiscard]] static std::size_t denseBytes(CopyPlan const& plan, Convert where) noexcept;

    CopyPlan in;
    CopyPlan out;
};

} // namespace tensorhold
