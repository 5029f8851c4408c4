#include "tensorhold/copy/copy.h"

#include "copy/checkTypes.h"
#include "copy/gpu/gpuCopy.h"
#include "copy/host/hostCopy.h"
#include "copy/smallCopy.h"
#include "copy/staging/stagedCopy.h"
#include "core/fail.h"
#include "core/shapeText.h"
#include "memory/residency/awakeScope.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <algorithm>

namespace tensorhold
{
namespace
{

constexpr auto kCPU = MemoryType::kCPU;
constexpr auto kGPU = MemoryType::kGPU;

//! Throws Error unless the two fit each other. Returns whether there are elements to copy.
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
    checkTypes("copy", source.type, destination.type, conversion);
    return std::find(extents, extents + rank, 0) == extents + rank;
}

//! The size of a copy that needs no plan: both tensors are valid, small and contiguous, and have one shape and one type
//! of whole bytes. Returns 0 for any other.
std::size_t smallBytes(TensorRef const& source, TensorRef const& destination)
{
    auto const rank = source.shape.nbDims;
    auto const bits = common::getDTypeSizeInBits(source.type);
    if (source.type != destination.type || bits % 8 != 0 || rank < 0 || rank > Shape::MAX_DIMS
        || source.strides.nbDims != rank || destination.shape.nbDims != rank || destination.strides.nbDims != rank)
    {
        return 0;
    }
    constexpr std::int64_t kMost = kLargestSmallCopy;
    std::int64_t count = 1;
    for (auto axis = rank; axis-- > 0;)
    {
        auto const extent = source.shape.d[axis];
        if (extent <= 0 || extent > kMost || count > kMost || extent != destination.shape.d[axis]
            || (extent != 1 && (source.strides.d[axis] != count || destination.strides.d[axis] != count)))
        {
            return 0;
        }
        count *= extent;
    }
    return static_cast<std::size_t>(count) * (bits / 8);
}

[[gnu::noinline]] void copyByPlan(
    TensorRef const& source, TensorRef const& destination, StreamRef stream, Conversion conversion)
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
    if (isPlainHostMemory(source.memory) && isPlainHostMemory(destination.memory))
    {
        copyOnHost(plan);
        return;
    }

    bool const isSaidPageable = source.memory == kCPU || destination.memory == kCPU;
    StreamScope const scope{stream};
    if (scope.isCapturing() && isSaidPageable)
    {
        fail("copy: a graph cannot capture a copy of {} bytes from {} to {} memory; use pinned in place of pageable",
            plan.getUnits() * plan.sourceUnit, getMemoryTypeName(source.memory), getMemoryTypeName(destination.memory));
    }
    auto const from = findPlace(plan.getSourceSpan(), source.memory, "copy");
    auto const to = findPlace(plan.getDestinationSpan(), destination.memory, "copy");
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
            scope.queueUsing([] {}, [&] { download(plan, from, scope); });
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
    // The caller takes this pinned memory for pageable, and so expects the copy to be finished on return.
    if (isSaidPageable)
    {
        scope.synchronize();
    }
}

} // namespace

void copy(TensorRef const& source, TensorRef const& destination, StreamRef stream, Conversion conversion)
{
    std::array<void const*, 2> const addresses{source.data, destination.data};
    AwakeScope const awake{"copy", addresses};
    checkCommitted("copy", source);
    checkCommitted("copy", destination);
    if (!trySmallCopy(source.data, statedPlace(source), destination.data, statedPlace(destination),
            smallBytes(source, destination), stream))
    {
        copyByPlan(source, destination, stream, conversion);
    }
}

} // namespace tensorhold
