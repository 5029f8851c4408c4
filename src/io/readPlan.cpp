#include "io/readPlan.h"

#include "device/driver.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>

namespace tensorhold::io
{
namespace
{

// A gap of up to this size is read and thrown away, since a separate read would take longer.
constexpr std::int64_t kWidestCachedGap = 4 * kKiB;
constexpr std::int64_t kWidestDirectGap = 256 * kKiB;

//! Returns the same copy with the file's strides positive and in rising order.
CopyPlan inFileOrder(CopyPlan plan) noexcept
{
    std::span const axes{plan.axes.data(), plan.rank};
    for (auto& axis : axes)
    {
        if (axis.source < 0)
        {
            plan.source += (axis.extent - 1) * axis.source;
            plan.destination += (axis.extent - 1) * axis.destination;
            axis = {axis.extent, -axis.source, -axis.destination};
        }
    }
    std::ranges::stable_sort(axes, {}, &CopyPlan::Axis::source);
    return plan;
}

std::size_t offsetOf(std::byte const* source) noexcept
{
    return toDevicePointer(source) - toDevicePointer(fileOrigin());
}

} // namespace

std::byte* fileOrigin() noexcept
{
    return static_cast<std::byte*>(toPointer(ReadPlan::kSector));
}

ReadPlan::ReadPlan(InputFile const& file, CopyPlan const& plan, Place to, std::size_t swapBytes,
    std::size_t bufferBytes, bool isDirect)
    : mFile{&file}
    , mTo{to}
    , mSwapBytes{swapBytes}
    , mIsDirect{isDirect}
    , mIsFlat{plan.isFlat()}
    , mPieces{inFileOrder(plan), countUnitsThatFit(inFileOrder(plan), bufferBytes)}
{
}

std::int64_t ReadPlan::countUnitsThatFit(CopyPlan const& plan, std::size_t bufferBytes) const noexcept
{
    auto const room = static_cast<std::int64_t>(bufferBytes);
    auto units = plan.run;
    auto span = plan.run * plan.sourceUnit;
    if (span > room)
    {
        return room / plan.sourceUnit;
    }
    bool isOneRead = true;
    for (auto const& axis : plan.getAxes())
    {
        isOneRead = isOneRead && axis.source - span <= (mIsDirect ? kWidestDirectGap : kWidestCachedGap);
        auto const pitch = isOneRead ? axis.source : span;
        auto const count = mIsDirect && !isOneRead ? 1 : (room - span) / pitch + 1;
        if (count < axis.extent)
        {
            return units * count;
        }
        units *= axis.extent;
        span += (axis.extent - 1) * pitch;
    }
    return units;
}

std::size_t ReadPlan::getBytes(std::size_t piece) const noexcept
{
    auto const plan = mPieces[piece];
    return static_cast<std::size_t>(plan.getUnits() * plan.sourceUnit);
}

bool ReadPlan::needsNoBuffer() const noexcept
{
    return mIsFlat && mTo.isOnHost() && !mIsDirect;
}

void ReadPlan::readInPlace(std::size_t piece, Descriptor const& descriptor) const
{
    auto const plan = mPieces[piece];
    readRange(plan.source, {plan.destination, static_cast<std::size_t>(plan.run)}, descriptor);
}

CopyPlan ReadPlan::read(std::size_t piece, std::byte* buffer, Descriptor const& descriptor) const
{
    auto plan = mPieces[piece];
    auto const* const first = plan.source;
    auto span = plan.run * plan.sourceUnit;
    std::size_t inner = 0;
    for (; inner < plan.rank && (mIsDirect || plan.axes[inner].source - span <= kWidestCachedGap); ++inner)
    {
        span += (plan.axes[inner].extent - 1) * plan.axes[inner].source;
    }
    auto const bytes = static_cast<std::size_t>(span);
    if (mIsDirect)
    {
        auto const lead = offsetOf(first) % kSector;
        auto const whole = (lead + bytes + kSector - 1) / kSector * kSector;
        mFile->read(offsetOf(first) - lead, {buffer, whole}, lead + bytes, descriptor);
        swap({buffer + lead, bytes});
        plan.source = buffer + lead;
        plan.simplify();
        return plan;
    }

    // Each index of the outer axes is a read of its own, and they lie side by side in the buffer.
    auto const inFile = plan;
    std::int64_t reads = 1;
    for (auto& axis : std::span{plan.axes.data(), plan.rank}.subspan(inner))
    {
        axis.source = reads * span;
        reads *= axis.extent;
    }
    for (std::int64_t index = 0; index < reads; ++index)
    {
        auto const* source = first;
        auto rest = index;
        for (auto const& axis : inFile.getAxes().subspan(inner))
        {
            source += rest % axis.extent * axis.source;
            rest /= axis.extent;
        }
        readRange(source, {buffer + index * span, bytes}, descriptor);
    }
    plan.source = buffer;
    plan.simplify();
    return plan;
}

void ReadPlan::readRange(std::byte const* source, std::span<std::byte> bytes, Descriptor const& descriptor) const
{
    mFile->read(offsetOf(source), bytes, bytes.size(), descriptor);
    swap(bytes);
}

void ReadPlan::swap(std::span<std::byte> bytes) const noexcept
{
    for (std::size_t done = 0; mSwapBytes > 1 && done < bytes.size(); done += mSwapBytes)
    {
        std::ranges::reverse(bytes.subspan(done, mSwapBytes));
    }
}

} // namespace tensorhold::io
