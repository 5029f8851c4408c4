#include "copy/convert/element.h"
#include "copy/convert/hostConvert.h"
#include "copy/gpu/kernelCopy.h"
#include "copy/host/hostCopy.h"
#include "copy/place.h"
#include "core/fail.h"
#include "memory/residency/awakeScope.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace tensorhold
{
namespace
{

template <typename Bits>
FillPattern repeat(Bits bits) noexcept
{
    FillPattern pattern{};
    for (std::size_t offset = 0; offset < FillPattern::kBytes; offset += sizeof(bits))
    {
        std::memcpy(pattern.bytes + offset, &bits, sizeof(bits));
    }
    return pattern;
}

template <typename Integer, typename Value>
bool holdsExactly(Value value) noexcept
{
    if constexpr (std::floating_point<Value>)
    {
        using Limits = std::numeric_limits<Integer>;
        return value == std::trunc(value) && value >= static_cast<Value>(Limits::min())
            && value < std::ldexp(Value{1}, Limits::digits);
    }
    else
    {
        return std::in_range<Integer>(value);
    }
}

template <typename Value>
FillPattern patternOf(DataType type, Value value)
{
    if (type == DataType::kDOUBLE)
    {
        return repeat(static_cast<double>(value));
    }
    FillPattern pattern{};
    if (canConvert(DataType::kDOUBLE, type))
    {
        std::array<double, FillPattern::kBytes> values{};
        values.fill(static_cast<double>(value));
        convertOnHost(
            DataType::kDOUBLE, values.data(), type, pattern.bytes, FillPattern::kBytes / common::getDTypeSize(type));
        return pattern;
    }
    // E8M0 has no zero.
    bool isExact = value == 0 && type != DataType::kE8M0;
    if (type == DataType::kBOOL && value == 1)
    {
        return repeat(true);
    }
    element::withCodec<std::int64_t>(type,
        [&](auto codec)
        {
            using Integer = typename decltype(codec)::Bits;
            isExact = holdsExactly<Integer>(value);
            pattern = repeat(isExact ? static_cast<Integer>(value) : Integer{});
        });
    if (!isExact)
    {
        fail("fill: a tensor of {} cannot be filled with {}", getDataTypeInfo(type).name, value);
    }
    return pattern;
}

void queueFill(CopyPlan const& plan, FillPattern const& pattern, Place place, StreamScope const& scope)
{
    if (auto const halves = halveIfHoles(plan); !halves.empty()) [[unlikely]]
    {
        std::ranges::for_each(halves, [&](CopyPlan const& half) { queueFill(half, pattern, place, scope); });
        return;
    }
    if (plan.rank != 0 || !pattern.isOneByte() || place.isOnHost())
    {
        launchFill(plan, pattern, place.isOnHost() ? Reach::kLINK : Reach::kDEVICE, scope);
        return;
    }
    auto const result = driver().memsetD8Async(
        toDevicePointer(plan.destination), static_cast<unsigned char>(pattern.bytes[0]), plan.run, scope.get());
    if (result != CUDA_SUCCESS)
    {
        throwDriverError(result, formatText("filling {} bytes at {}", plan.run, static_cast<void*>(plan.destination)));
    }
}

template <typename Value>
void fillWith(TensorRef const& destination, Value value, StreamRef stream)
{
    destination.validate();
    auto const pattern = patternOf(destination.type, value);
    if (destination.getSize() == 0)
    {
        return;
    }
    auto const plan = planCopy(destination, destination, "fill");
    checkCommitted("fill", destination);
    if (isPlainHostMemory(destination.memory))
    {
        fillOnHost(plan, pattern);
        return;
    }
    std::array<void const*, 1> const addresses{destination.data};
    AwakeScope const awake{"fill", addresses};
    StreamScope const scope{stream};
    auto const place = findPlace(plan.getDestinationSpan(), destination.memory, "fill");
    if (place.isOnHost() && !scope.isCapturing())
    {
        scope.synchronize();
        fillOnHost(plan, pattern);
        return;
    }
    if (place.is(MemoryType::kCPU))
    {
        fail("fill: a graph cannot capture a fill of pageable memory; use pinned memory");
    }
    scope.queueUsing([&] { scope.announceUse(plan.destination, place.memory); },
        [&]
        { scope.onStreamOf(place.device, [&](StreamScope const& local) { queueFill(plan, pattern, place, local); }); });
}

} // namespace

void detail::fill(TensorRef const& destination, double value, StreamRef stream)
{
    fillWith(destination, value, stream);
}

void detail::fill(TensorRef const& destination, std::int64_t value, StreamRef stream)
{
    fillWith(destination, value, stream);
}

void detail::fill(TensorRef const& destination, std::uint64_t value, StreamRef stream)
{
    fillWith(destination, value, stream);
}

} // namespace tensorhold
