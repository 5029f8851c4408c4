#include "copy/plan.h"

#include "core/fail.h"
#include "core/shapeText.h"

#include <algorithm>
#include <numeric>

namespace tensorhold
{
namespace
{

using Axis = CopyPlan::Axis;

ByteSpan spanOf(CopyPlan const& plan, std::byte const* first, std::int64_t unit, std::int64_t Axis::*stride) noexcept
{
    ByteSpan span{first, plan.run * unit};
    for (auto const& axis : plan.getAxes())
    {
        auto const reach = (axis.extent - 1) * axis.*stride;
        span.begin += std::min<std::int64_t>(reach, 0);
        span.size += std::abs(reach);
    }
    return span;
}

//! Whether `stride` continues the inner axis without a gap. False if the product overflows.
bool isProduct(std::int64_t stride, std::int64_t innerStride, std::int64_t innerExtent) noexcept
{
    std::int64_t product{};
    return !__builtin_mul_overflow(innerStride, innerExtent, &product) && stride == product;
}

//! Orders and merges the axes, whatever the strides count. Returns how far that moves the two first elements.
Axis mergeAxes(CopyPlan& plan) noexcept
{
    Axis shift{};
    auto* const first = plan.axes.data();
    auto* last = first;
    for (auto axis : plan.getAxes())
    {
        if (axis.extent == 1)
        {
            continue;
        }
        if (axis.destination < 0)
        {
            shift.source += (axis.extent - 1) * axis.source;
            shift.destination += (axis.extent - 1) * axis.destination;
            axis = {axis.extent, -axis.source, -axis.destination};
        }
        auto* place = last++;
        for (; place != first && (place - 1)->destination > axis.destination; --place)
        {
            *place = *(place - 1);
        }
        *place = axis;
    }

    plan.rank = 0;
    Axis run{plan.run, plan.sourceUnit, plan.destinationUnit};
    for (auto const axis : std::span{first, last})
    {
        auto& inner = plan.rank == 0 ? run : plan.axes[plan.rank - 1];
        if (isProduct(axis.source, inner.source, inner.extent)
            && isProduct(axis.destination, inner.destination, inner.extent))
        {
            inner.extent *= axis.extent;
        }
        else
        {
            plan.axes[plan.rank++] = axis;
        }
    }
    plan.run = run.extent;
    return shift;
}

//! Whether each axis steps past everything that the axes inside it cover. That also refuses axes that interleave
//! without overlapping, since telling those from an overlap is a knapsack problem.
bool nestsInDestination(CopyPlan const& plan) noexcept
{
    auto reach = plan.run * plan.destinationUnit;
    for (auto const& axis : plan.getAxes())
    {
        if (axis.destination < reach)
        {
            return false;
        }
        reach += (axis.extent - 1) * axis.destination;
    }
    return true;
}

void stopConverting(CopyPlan& plan, std::int64_t unit) noexcept
{
    plan.run *= unit;
    plan.sourceType = plan.destinationType = DataType::kUINT8;
    plan.sourceUnit = plan.destinationUnit = 1;
}

} // namespace

std::int64_t CopyPlan::getUnits() const noexcept
{
    auto units = run;
    for (auto const& axis : getAxes())
    {
        units *= axis.extent;
    }
    return units;
}

ByteSpan CopyPlan::getSourceSpan() const noexcept
{
    return spanOf(*this, source, sourceUnit, &Axis::source);
}

ByteSpan CopyPlan::getDestinationSpan() const noexcept
{
    return spanOf(*this, destination, destinationUnit, &Axis::destination);
}

bool CopyPlan::mayOverlap() const noexcept
{
    if (!getSourceSpan().overlaps(getDestinationSpan()))
    {
        return false;
    }
    // The outer axes move both sides by multiples of one pitch, so the inner ones' spans can be compared modulo that.
    std::int64_t pitch = 0;
    for (auto inner = *this; inner.rank > 0;)
    {
        --inner.rank;
        pitch = std::gcd(pitch, std::gcd(axes[inner.rank].source, axes[inner.rank].destination));
        auto const read = inner.getSourceSpan();
        auto const written = inner.getDestinationSpan();
        auto const phase = ((written.begin - read.begin) % pitch + pitch) % pitch;
        if (phase >= read.size && pitch - phase >= written.size)
        {
            return false;
        }
    }
    return true;
}

void CopyPlan::simplify() noexcept
{
    auto const shift = mergeAxes(*this);
    source += shift.source;
    destination += shift.destination;
}

CopyPlan planCopy(TensorRef const& source, TensorRef const& destination, char const* operation)
{
    // Everything counts bits at first, so that packed types need no path of their own.
    auto const sourceBits = static_cast<std::int64_t>(common::getDTypeSizeInBits(source.type));
    auto const destinationBits = static_cast<std::int64_t>(common::getDTypeSizeInBits(destination.type));
    auto plan = CopyPlan::ofBytes(source.data, destination.data, 1);
    plan.sourceUnit = sourceBits;
    plan.destinationUnit = destinationBits;
    for (auto axis = source.shape.nbDims; axis-- > 0;)
    {
        if (auto const extent = source.shape.d[axis]; extent != 1)
        {
            plan.axes[plan.rank++]
                = {extent, source.strides.d[axis] * sourceBits, destination.strides.d[axis] * destinationBits};
        }
    }
    auto const shift = mergeAxes(plan);
    if (!nestsInDestination(plan))
    {
        fail("{}: the destination, of shape {} and strides {}, overlaps itself or interleaves its axes", operation,
            formatShape(destination.shape), formatShape(destination.strides));
    }

    auto allBits = (plan.run * sourceBits) | shift.source | shift.destination;
    for (auto& axis : std::span{plan.axes.data(), plan.rank})
    {
        allBits |= axis.source | axis.destination;
        axis.source /= 8;
        axis.destination /= 8;
    }
    if (allBits % 8 != 0)
    {
        fail("{}: only whole bytes of {} can move, and the shape {} with the strides {} and {} splits a byte",
            operation, getDataTypeInfo(source.type).name, formatShape(source.shape), formatShape(source.strides),
            formatShape(destination.strides));
    }
    plan.source += shift.source / 8;
    plan.destination += shift.destination / 8;
    if (source.type == destination.type)
    {
        stopConverting(plan, sourceBits);
        plan.run /= 8;
        return plan;
    }
    plan.sourceType = source.type;
    plan.destinationType = destination.type;
    plan.sourceUnit /= 8;
    plan.destinationUnit /= 8;
    return plan;
}

Pieces::Pieces(CopyPlan const& whole, std::int64_t mostUnits) noexcept
    : mWhole{whole}
{
    auto const extentOf = [&](std::size_t level) { return level == 0 ? whole.run : whole.axes[level - 1].extent; };
    for (mStep = mostUnits; mInner <= whole.rank && extentOf(mInner) <= mStep; ++mInner)
    {
        mStep /= extentOf(mInner);
    }
    if (mInner <= whole.rank)
    {
        mCount = mSteps = (extentOf(mInner) + mStep - 1) / mStep;
        for (auto const& axis : whole.getAxes().subspan(mInner))
        {
            mCount *= axis.extent;
        }
    }
}

CopyPlan Pieces::operator[](std::size_t index) const noexcept
{
    auto piece = mWhole;
    if (mInner > mWhole.rank)
    {
        return piece;
    }
    auto const advance = [&piece](Axis const& axis, std::int64_t count)
    {
        piece.source += count * axis.source;
        piece.destination += count * axis.destination;
    };
    auto const cut = mInner == 0 ? Axis{piece.run, piece.sourceUnit, piece.destinationUnit} : piece.axes[mInner - 1];
    auto const start = static_cast<std::int64_t>(index) % mSteps * mStep;
    auto const extent = std::min(mStep, cut.extent - start);
    advance(cut, start);
    (mInner == 0 ? piece.run : piece.axes[mInner - 1].extent) = extent;
    piece.rank = mInner > 0 && extent == 1 ? mInner - 1 : mInner;

    auto outer = static_cast<std::int64_t>(index) / mSteps;
    for (auto const& axis : mWhole.getAxes().subspan(mInner))
    {
        advance(axis, outer % axis.extent);
        outer /= axis.extent;
    }
    return piece;
}

Relay::Relay(CopyPlan const& plan, void* dense, Convert where) noexcept
    : in{plan}
    , out{plan}
{
    auto const unit = where == Convert::kIN ? plan.destinationUnit : plan.sourceUnit;
    out.source = in.destination = static_cast<std::byte*>(dense);
    auto stride = plan.run * unit;
    for (std::size_t axis = 0; axis < plan.rank; ++axis)
    {
        in.axes[axis].destination = out.axes[axis].source = stride;
        stride *= plan.axes[axis].extent;
    }
    stopConverting(where == Convert::kIN ? out : in, unit);
    in.simplify();
    out.simplify();
}

std::size_t Relay::denseBytes(CopyPlan const& plan, Convert where) noexcept
{
    return static_cast<std::size_t>(plan.getUnits() * (where == Convert::kIN ? plan.destinationUnit : plan.sourceUnit));
}

} // namespace tensorhold
