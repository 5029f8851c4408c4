#include "copy/staging/stagedCopy.h"

#include "copy/gpu/gpuCopy.h"
#include "copy/gpu/kernelCopy.h"
#include "copy/gpu/scratch.h"
#include "copy/host/hostCopy.h"
#include "copy/staging/stagingRing.h"
#include "core/knob.h"
#include "core/workers.h"
#include "tensorhold/core/threads.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>

// The host packs or unpacks each piece in the order of its own memory, and the GPU does any transposing. The narrower
// type crosses the link.

namespace tensorhold
{
namespace
{

//! Below this, the driver's own staging is as quick.
constexpr std::int64_t kLeastStagedBytes = 512 * kKiB;
constexpr std::int64_t kLeastPieceBytes = 256 * kKiB;
//! More only compete for the memory's bandwidth.
constexpr std::size_t kMostThreads = 10;
constexpr std::size_t kSlotsPerThread = 2;

//! The pieces of one copy, which its threads take in turn.
class Supply
{
public:
    explicit Supply(CopyPlan const& plan)
        : where{plan.destinationUnit <= plan.sourceUnit ? Relay::Convert::kIN : Relay::Convert::kOUT}
        , mThreads{std::min(getThreadLimit(), KNOB(THREADS, kMostThreads))}
        , mPieces{plan, pieceBytes(plan) / std::min(plan.sourceUnit, plan.destinationUnit)}
    {
    }

    [[nodiscard]] std::optional<CopyPlan> take() noexcept
    {
        auto const index = mNext.fetch_add(1, std::memory_order_relaxed);
        return index < mPieces.size() ? std::optional{mPieces[index]} : std::nullopt;
    }

    [[nodiscard]] std::size_t getShare() const noexcept
    {
        return mThreads * KNOB(SLOTS, kSlotsPerThread);
    }

    //! Calls `work(scope)` on each thread. A failure ends the supply.
    template <typename Work>
    void run(int device, StreamScope const& scope, Work const& work)
    {
        auto const onThread = [&](StreamScope const& shared)
        {
            try
            {
                DeviceGuard const guard{device};
                RelaxedCapture const relaxed;
                work(shared);
            }
            catch (...)
            {
                mNext = mPieces.size();
                throw;
            }
        };
        scope.onSharedStreamOf(device,
            [&](StreamScope const& shared)
            { runOnThreads(std::min(mThreads, mPieces.size()), [&] { onThread(shared); }); });
    }

    Relay::Convert const where;

private:
    [[nodiscard]] std::int64_t pieceBytes(CopyPlan const& plan) const noexcept
    {
        auto const even = std::bit_floor(Relay::denseBytes(plan, where) / (2 * kSlotsPerThread * mThreads));
        return static_cast<std::int64_t>(
            std::clamp<std::size_t>(even, KNOB(LEAST, kLeastPieceBytes), KNOB(PIECE, StagingSlot::kBytes)));
    }

    std::size_t mThreads;
    Pieces mPieces;
    std::atomic<std::size_t> mNext{0};
};

bool isLeftToDriver(CopyPlan const& plan, Place pageable) noexcept
{
    return plan.isFlat() && plan.run < kLeastStagedBytes && !pageable.isPatchy;
}

void sendPiece(CopyPlan const& piece, Relay::Convert where, Cache cache, StagingSlot& slot, StreamScope const& scope)
{
    Relay const relay{piece, slot.data(), where};
    copyPieceOnHost(relay.in, cache);
    auto const bytes = Relay::denseBytes(piece, where);
    Scratch const scratch{relay.out.isFlat() ? 0 : bytes, scope};
    queueBytes(slot.data(), relay.out.isFlat() ? relay.out.destination : scratch.get(), bytes, scope);
    slot.announceUse();
    if (!relay.out.isFlat())
    {
        launchCopy(Relay{piece, scratch.get(), where}.out, Reach::kDEVICE, scope);
    }
}

//! A piece on its way to a slot.
struct Arrival
{
    Arrival(CopyPlan const& piece, Supply const& supply, StreamScope const& scope)
        : slot{scope.get(), scope.getDevice(), supply.getShare()}
        , relay{piece, slot.data(), supply.where}
    {
        auto const bytes = Relay::denseBytes(piece, supply.where);
        Scratch const scratch{relay.in.isFlat() ? 0 : bytes, scope};
        if (!relay.in.isFlat())
        {
            launchCopy(Relay{piece, scratch.get(), supply.where}.in, Reach::kDEVICE, scope);
        }
        queueBytes(relay.in.isFlat() ? relay.in.source : scratch.get(), slot.data(), bytes, scope);
        slot.announceUse();
    }

    StagingSlot slot;
    Relay relay;
};

} // namespace

void upload(CopyPlan const& plan, Place from, Place to, StreamScope const& scope)
{
    if (isLeftToDriver(plan, from))
    {
        RelaxedCapture const relaxed;
        scope.onStreamOf(
            to.device, [&](StreamScope const& local) { queueBytes(plan.source, plan.destination, plan.run, local); });
        return;
    }
    auto ordered = plan;
    std::ranges::stable_sort(std::span{ordered.axes.data(), ordered.rank}, {},
        [](CopyPlan::Axis const& axis)
        { return static_cast<std::uint64_t>(std::abs(axis.source)) - 1; }); // Repeats go last.
    Supply supply{ordered};
    auto const cache = KNOB(UPNT, 0) ? Cache::kBYPASS : Cache::kUSE;
    supply.run(to.device, scope,
        [&](StreamScope const& shared)
        {
            while (auto const piece = supply.take())
            {
                StagingSlot slot{shared.get(), shared.getDevice(), supply.getShare()};
                sendPiece(*piece, supply.where, cache, slot, shared);
            }
        });
}

void download(CopyPlan const& plan, Place from, Place to, StreamScope const& scope)
{
    if (isLeftToDriver(plan, to))
    {
        RelaxedCapture const relaxed;
        scope.onStreamOf(from.device,
            [&](StreamScope const& local)
            {
                queueBytes(plan.source, plan.destination, plan.run, local);
                // The driver does not promise that a pageable destination is complete.
                check(driver().streamSynchronize(local.get()), "cuStreamSynchronize");
            });
        return;
    }
    Supply supply{plan};
    supply.run(from.device, scope,
        [&, cache = cacheFor(plan)](StreamScope const& shared)
        {
            std::array<std::optional<Arrival>, kSlotsPerThread> arrivals;
            auto const request = [&](std::optional<Arrival>& arrival)
            {
                arrival.reset();
                if (auto const piece = supply.take())
                {
                    arrival.emplace(*piece, supply, shared);
                }
            };
            std::ranges::for_each(arrivals, request);
            for (std::size_t turn = 0; arrivals[turn]; turn = (turn + 1) % arrivals.size())
            {
                arrivals[turn]->slot.wait();
                copyPieceOnHost(arrivals[turn]->relay.out, cache);
                request(arrivals[turn]);
            }
        });
}

} // namespace tensorhold
