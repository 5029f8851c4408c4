#include "tensorhold/copy/copy.h"

#include "copy/convert/hostConvert.h"
#include "copy/gpu/gpuCopy.h"
#include "copy/host/hostCopy.h"
#include "copy/staging/stagedCopy.h"
#include "core/fail.h"
#include "core/shapeText.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>

namespace tensorhold
{
namespace
{

constexpr auto kCPU = MemoryType::kCPU;
constexpr auto kGPU = MemoryType::kGPU;

//! Returns whether there are elements.
bool checkOperands(TensorRef const& source, TensorRef const& destination, Conversion conversion)
{
    source.validate();
    destination.validate();
    auto const* const extents = source.shape.d;
    auto const rank = source.shape.nbDims;
    if (rank != destination.shape.nbDims || !std::equal(extents, extents + rank, destination.shape.d, std::equal_to{}))
    {
        fail("copy: the source has the shape {}, but the destination has {}", formatShape(source.shape),
            formatShape(destination.shape));
    }
    if (source.type != destination.type)
    {
        bool const isPossible = canConvert(source.type, destination.type);
        if (!isPossible || conversion != Conversion::kALLOWED)
        {
            fail("copy: the source is {}, but the destination is {}; {}", getDataTypeInfo(source.type).name,
                getDataTypeInfo(destination.type).name,
                isPossible ? "pass Conversion::kALLOWED to convert"
                           : "only double, float, half, bfloat16, fp8 and fp8_e5m2 convert into each other, and the "
                             "integer types");
        }
    }
    return std::find(extents, extents + rank, 0) == extents + rank;
}

//! A small transfer takes the caller's word for all but pageable memory, since the driver checks it anyway.
Place placeOf(TensorRef const& tensor, ByteSpan span, bool isSmallTransfer)
{
    auto const stated = statedPlace(tensor);
    bool const isTrusted = isSmallTransfer && !stated.is(kCPU) && (!stated.is(kGPU) || stated.device >= 0);
    return isTrusted ? stated : findPlace(span, stated.memory, "copy");
}

} // namespace

void copy(TensorRef const& source, TensorRef const& destination, StreamRef stream, Conversion conversion)
{
    if (!checkOperands(source, destination, conversion))
    {
        return;
    }
    auto const plan = planCopy(source, destination, "copy");
    if (plan.isFlat() && plan.source == plan.destination)
    {
        return;
    }
    bool const isSaidPageable = source.memory == kCPU || destination.memory == kCPU;
    if (isSaidPageable && source.memory == destination.memory)
    {
        copyOnHost(plan);
        return;
    }

    StreamScope const scope{stream};
    if (scope.isCapturing() && isSaidPageable)
    {
        fail("copy: a graph cannot capture a copy of {} bytes from {} to {} memory; use pinned in place of pageable",
            plan.getUnits() * plan.sourceUnit, getMemoryTypeName(source.memory), getMemoryTypeName(destination.memory));
    }
    bool const isSmallTransfer = plan.isFlat() && plan.run <= std::int64_t{kMiB} && !scope.isCapturing();
    auto const from = placeOf(source, plan.getSourceSpan(), isSmallTransfer);
    auto const to = placeOf(destination, plan.getDestinationSpan(), isSmallTransfer);
    auto const announceDestination = [&] { scope.announceUse(plan.destination, to.memory); };

    if (from.is(kCPU) || to.is(kCPU) || (from.isOnHost() && to.isOnHost() && !scope.isCapturing()))
    {
        if (scope.isCapturing())
        {
            fail("copy: a graph cannot capture a copy of pageable memory, which the {} is; use pinned memory",
                from.is(kCPU) ? "source" : "destination");
        }
        if (to.is(kGPU))
        {
            scope.queueUsing(announceDestination, [&] { upload(plan, from, to, scope); });
        }
        else if (from.is(kGPU))
        {
            scope.queueUsing([] {}, [&] { download(plan, from, to, scope); });
        }
        else
        {
            scope.synchronize();
            copyOnHost(plan);
        }
        return;
    }

    scope.queueUsing(
        [&]
        {
            scope.announceUse(plan.source, from.memory);
            announceDestination();
        },
        [&] { queueCopy(plan, from, to, scope); });
    // The caller does not know that the memory is pinned, and relies on what holds for pageable memory.
    if (isSaidPageable)
    {
        scope.synchronize();
    }
}

} // namespace tensorhold
