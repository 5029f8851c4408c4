#include "copy/gpu/gpuCopy.h"

#include "copy/gpu/kernelCopy.h"
#include "copy/gpu/scratch.h"
#include "core/fail.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>
#include <limits>

namespace tensorhold
{
namespace
{

//! Unlike a kernel, DMA leaves the multiprocessors free for other work. But it has a cost for each row and each
//! transfer, so it is used only from these sizes on.
constexpr std::int64_t kLeastDmaRow = 256;
constexpr std::int64_t kLeastDmaTransfer = 2 * kMiB;
//! The size of the scratch memory for a copy that can pass through it piece by piece.
constexpr std::int64_t kScratchBytes = 8 * kMiB;

void checkTransfer(CUresult result, void const* source, void const* destination, std::size_t bytes)
{
    if (result != CUDA_SUCCESS) [[unlikely]]
    {
        throwDriverError(result, formatText("copying {} bytes from {} to {}", bytes, source, destination));
    }
}

//! Only the peer call reaches virtual memory that the stream's device has no access to. It cannot be captured.
void queueFlat(CopyPlan const& plan, Place from, Place to, StreamScope const& scope)
{
    if (from.device < 0 || to.device < 0 || from.device == to.device || scope.isCapturing())
    {
        queueBytes(plan.source, plan.destination, plan.run, scope);
        return;
    }
    checkTransfer(driver().memcpyPeerAsync(toDevicePointer(plan.destination), primaryContext(to.device),
                      toDevicePointer(plan.source), primaryContext(from.device), plan.run, scope.get()),
        plan.source, plan.destination, plan.run);
}

//! Queues a 2D transfer for each plane of long rows. Returns false, having done nothing, for any other plan.
bool queueRows(CopyPlan const& plan, StreamScope const& scope)
{
    constexpr std::int64_t kWidestPitch = std::numeric_limits<std::int32_t>::max();
    auto const rows = plan.axes[0];
    if (plan.converts() || plan.run < kLeastDmaRow || rows.source < plan.run
        || std::max(rows.source, rows.destination) > kWidestPitch
        || (plan.rank > 1 && plan.run * rows.extent < kLeastDmaTransfer))
    {
        return false;
    }
    Pieces const planes{plan, plan.run * rows.extent};
    for (std::size_t index = 0; index < planes.size(); ++index)
    {
        auto const plane = planes[index];
        CUDA_MEMCPY2D transfer{};
        transfer.srcMemoryType = transfer.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
        transfer.srcDevice = toDevicePointer(plane.source);
        transfer.srcPitch = rows.source;
        transfer.dstDevice = toDevicePointer(plane.destination);
        transfer.dstPitch = rows.destination;
        transfer.WidthInBytes = plan.run;
        transfer.Height = rows.extent;
        checkTransfer(
            driver().memcpy2DAsync(&transfer, scope.get()), plane.source, plane.destination, plane.getUnits());
    }
    return true;
}

//! The stream's device can reach both sides, and they do not overlap.
void queueApart(CopyPlan const& plan, Place from, Place to, StreamScope const& scope)
{
    if (auto const halves = halveIfHoles(plan); !halves.empty()) [[unlikely]]
    {
        std::ranges::for_each(halves, [&](CopyPlan const& half) { queueApart(half, from, to, scope); });
        return;
    }
    auto const reach = from.isOnHost() || to.isOnHost() ? Reach::kLINK : Reach::kDEVICE;
    // The driver would make the host wait for a transfer within host memory.
    if (plan.isFlat() && !(from.isOnHost() && to.isOnHost()))
    {
        queueBytes(plan.source, plan.destination, plan.run, scope);
    }
    else if (reach == Reach::kDEVICE || (from.device < 0 && to.device < 0) || !queueRows(plan, scope))
    {
        launchCopy(plan, reach, scope);
    }
}

void queueThroughScratch(CopyPlan const& plan, Place from, Place to, StreamScope const& scope)
{
    Scratch const scratch{Relay::denseBytes(plan, Relay::Convert::kIN), scope};
    Relay const relay{plan, scratch.get(), Relay::Convert::kIN};
    Place const here{MemoryType::kGPU, scope.getDevice()};
    queueApart(relay.in, from, here, scope);
    queueApart(relay.out, here, to, scope);
}

//! Flat ranges go piece by piece, from the end that overwrites nothing unread, so they need little scratch or none.
void queueOverlapping(CopyPlan const& plan, Place from, Place to, StreamScope const& scope)
{
    if (!plan.isFlat())
    {
        queueThroughScratch(plan, from, to, scope);
        return;
    }
    auto const distance = std::abs(plan.destination - plan.source);
    Pieces const pieces{plan, std::max(distance, kScratchBytes)};
    for (std::size_t done = 0; done < pieces.size(); ++done)
    {
        auto const piece = pieces[plan.destination < plan.source ? done : pieces.size() - 1 - done];
        auto const queue = distance < piece.run ? queueThroughScratch : queueApart;
        queue(piece, from, to, scope);
    }
}

//! Each device packs or unpacks its own side, so the two need not be peers.
void queueBetweenDevices(CopyPlan const& piece, Place from, Place to, StreamScope const& sender)
{
    auto const bytes = Relay::denseBytes(piece, Relay::Convert::kIN);
    Scratch const packed{bytes, sender};
    queueApart(Relay{piece, packed.get(), Relay::Convert::kIN}.in, from, from, sender);
    sender.onStreamOf(to.device,
        [&](StreamScope const& receiver)
        {
            Scratch const arrived{bytes, receiver};
            queueFlat(
                CopyPlan::ofBytes(packed.get(), arrived.get(), static_cast<std::int64_t>(bytes)), from, to, receiver);
            queueApart(Relay{piece, arrived.get(), Relay::Convert::kIN}.out, to, to, receiver);
        });
}

} // namespace

void queueBytes(void const* source, void* destination, std::size_t bytes, StreamScope const& scope)
{
    checkTransfer(driver().memcpyAsync(toDevicePointer(destination), toDevicePointer(source), bytes, scope.get()),
        source, destination, bytes);
}

void queueCopy(CopyPlan const& plan, Place from, Place to, StreamScope const& scope)
{
    if (from.device >= 0 && to.device >= 0 && from.device != to.device)
    {
        if (plan.isFlat())
        {
            queueFlat(plan, from, to, scope);
            return;
        }
        if (scope.isCapturing())
        {
            fail("copy: a graph can capture only a contiguous copy of one type from device {} to device {}",
                from.device, to.device);
        }
        constexpr auto kBytesBetweenDevices = 8 * kScratchBytes;
        Pieces const pieces{plan, kBytesBetweenDevices / plan.destinationUnit};
        scope.onStreamOf(from.device,
            [&](StreamScope const& sender)
            {
                for (std::size_t index = 0; index < pieces.size(); ++index)
                {
                    queueBetweenDevices(pieces[index], from, to, sender);
                }
            });
        return;
    }
    bool const overlaps = plan.mayOverlap();
    scope.onStreamOf(std::max(from.device, to.device),
        [&, queue = overlaps ? queueOverlapping : queueApart](StreamScope const& local)
        { queue(plan, from, to, local); });
}

} // namespace tensorhold
