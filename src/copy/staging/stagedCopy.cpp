#include "copy/staging/stagedCopy.h"

#include "copy/gpu/gpuCopy.h"
#include "copy/gpu/kernelCopy.h"
#include "copy/gpu/scratch.h"
#include "copy/staging/hostTasks.h"
#include "copy/staging/stagingRing.h"
#include "core/workers.h"
#include "tensorhold/core/error.h"
#include "tensorhold/core/threads.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <optional>
#include <thread>

// The host packs or unpacks each piece in the order of its own memory, and the GPU does any transposing. The narrower
// type crosses the link. Only the calling thread calls the driver, since several would only queue for its lock.

namespace tensorhold
{
namespace
{

//! Below this, the driver's own staging is as quick.
constexpr std::int64_t kLeastStagedUpload = 4 * kMiB;
constexpr std::size_t kLeastPieceBytes = 256 * kKiB;
constexpr std::size_t kBytesPerThread = kMiB;
//! More threads would only compete for the memory's bandwidth.
constexpr std::size_t kMostThreads = 12;
//! The slots that a long upload cycles through. With fewer, a slot is written again while another core's cache still
//! holds it. With more, they overflow the cache that the cores share.
constexpr std::size_t kLongUploadSlots = 8;

//! Moves one copy through staging slots, piece by piece. A piece is "opened" when it gets a slot, "started" when the
//! GPU is done with that slot and the host begins its part, and "finished" when the host's part is done.
class Pipeline
{
public:
    enum class Direction : std::uint8_t
    {
        kUP,
        kDOWN
    };

    Pipeline(CopyPlan const& plan, Direction direction, StreamScope const& scope)
        : mIsUpload{direction == Direction::kUP}
        , mScope{scope}
        , mWhere{plan.destinationUnit <= plan.sourceUnit ? Relay::Convert::kIN : Relay::Convert::kOUT}
        , mBytes{Relay::denseBytes(plan, mWhere)}
        , mPieces{plan, pieceBytes() / std::min(plan.sourceUnit, plan.destinationUnit)}
        , mIsLongUpload{mIsUpload && mPieces.size() > StagingSlot::kMostPerStream}
        , mCache{mIsLongUpload ? Cache::kPREFETCH
                  : mIsUpload  ? Cache::kBYPASS
                               : cacheFor(plan)}
    {
    }

    void run()
    {
        RelaxedCapture const relaxed;
        auto const caller = std::this_thread::get_id();
        auto const threads
            = std::clamp<std::size_t>(mBytes / kBytesPerThread, 1, std::min(getThreadLimit(), kMostThreads));
        while (true)
        {
            HostTasks tasks{mCache};
            runOnThreads(threads, [&] { std::this_thread::get_id() == caller ? lead(tasks) : tasks.serve(); });
            if (mFinished == mPieces.size())
            {
                return;
            }
            inFlight(mStarted).slot->wait();
        }
    }

private:
    struct PieceInFlight
    {
        std::optional<StagingSlot> slot;
        std::atomic<std::size_t> partsLeft;
    };

    //! Pieces are short, so that the host and the GPU work at the same time, but they are few enough to be queued at
    //! once behind a busy stream.
    [[nodiscard]] std::int64_t pieceBytes() const noexcept
    {
        auto const even = std::bit_ceil((mBytes - 1) / (StagingSlot::kMostPerStream / 2) + 1);
        return static_cast<std::int64_t>(std::clamp(even, kLeastPieceBytes, StagingSlot::kBytes));
    }

    [[nodiscard]] PieceInFlight& inFlight(std::size_t piece) noexcept
    {
        return mInFlight[piece % mInFlight.size()];
    }

    //! Returns early if the stream is busy with other work, so that the workers are free for other callers meanwhile.
    void lead(HostTasks& tasks)
    {
        using Clock = std::chrono::steady_clock;
        constexpr std::chrono::milliseconds kLongestStall{1};
        std::unique_ptr<HostTasks, void (*)(HostTasks*)> const closer{&tasks, [](auto* open) { open->close(); }};
        for (auto lastStep = Clock::now(); mFinished < mPieces.size();)
        {
            if (step(tasks))
            {
                lastStep = Clock::now();
            }
            else if (mFinished == mStarted && Clock::now() - lastStep > kLongestStall)
            {
                return;
            }
            else
            {
                std::this_thread::yield();
            }
        }
    }

    //! False if there was nothing to do.
    bool step(HostTasks& tasks)
    {
        if (mFinished < mStarted && inFlight(mFinished).partsLeft.load(std::memory_order_acquire) == 0)
        {
            finish();
        }
        else if (mStarted < mOpened && inFlight(mStarted).slot->isReady())
        {
            auto& piece = inFlight(mStarted);
            Relay const relay{mPieces[mStarted++], piece.slot->data(), mWhere};
            tasks.add(mIsUpload ? relay.in : relay.out, piece.partsLeft);
        }
        else if (mOpened < mPieces.size() && mOpened - mFinished < mInFlight.size() && !mIsOutOfSlots)
        {
            open();
        }
        else
        {
            return tasks.runOne();
        }
        return true;
    }

    void open()
    {
        auto const share = mIsLongUpload ? kLongUploadSlots : StagingSlot::kMostPerStream;
        auto& slot = inFlight(mOpened).slot.emplace(mScope.get(), mScope.getDevice(), share, mOpened == mFinished);
        mIsOutOfSlots = slot.data() == nullptr;
        if (mIsOutOfSlots)
        {
            return;
        }
        auto const piece = mPieces[mOpened++];
        if (mIsUpload)
        {
            return;
        }
        auto const bytes = Relay::denseBytes(piece, mWhere);
        auto const direct = Relay{piece, slot.data(), mWhere}.in;
        if (direct.isFlat())
        {
            queueBytes(direct.source, slot.data(), bytes, mScope);
        }
        else if (std::optional<Scratch> scratch; takeScratch(scratch, bytes, slot))
        {
            launchCopy(Relay{piece, scratch->get(), mWhere}.in, Reach::kDEVICE, mScope);
            queueBytes(scratch->get(), slot.data(), bytes, mScope);
        }
        else
        {
            launchCopy(direct, Reach::kLINK, mScope);
        }
        slot.announceUse();
    }

    void finish()
    {
        auto& slot = inFlight(mFinished).slot;
        if (mIsUpload)
        {
            auto const piece = mPieces[mFinished];
            auto const bytes = Relay::denseBytes(piece, mWhere);
            auto const direct = Relay{piece, slot->data(), mWhere}.out;
            std::optional<Scratch> scratch;
            if (direct.isFlat() || takeScratch(scratch, bytes, *slot))
            {
                queueBytes(slot->data(), scratch ? scratch->get() : direct.destination, bytes, mScope);
            }
            else
            {
                launchCopy(direct, Reach::kLINK, mScope);
            }
            slot->announceUse();
            if (scratch)
            {
                launchCopy(Relay{piece, scratch->get(), mWhere}.out, Reach::kDEVICE, mScope);
            }
        }
        slot.reset();
        ++mFinished;
        mIsOutOfSlots = false;
    }

    //! False if the GPU's pool is full, so that the kernel has to reach the slot itself.
    bool takeScratch(std::optional<Scratch>& scratch, std::size_t bytes, StagingSlot const& slot)
    {
        try
        {
            if (!mIsPoolFull || !slot.isPinned())
            {
                scratch.emplace(bytes, mScope);
            }
        }
        catch (OutOfMemory const&)
        {
            if (!slot.isPinned())
            {
                throw;
            }
            mIsPoolFull = true;
        }
        return scratch.has_value();
    }

    bool mIsUpload;
    StreamScope const& mScope;
    Relay::Convert mWhere;
    std::size_t mBytes;
    Pieces mPieces;
    //! It has too many pieces to be queued at once. Since it must wait anyway, it keeps to kLongUploadSlots.
    bool mIsLongUpload;
    std::array<PieceInFlight, StagingSlot::kMostPerStream> mInFlight;
    Cache mCache;
    std::size_t mOpened{};
    std::size_t mStarted{};
    std::size_t mFinished{};
    bool mIsPoolFull{};
    bool mIsOutOfSlots{}; //!< The ring has refused a slot, so we ask again only after a piece is finished.
};

} // namespace

void upload(CopyPlan const& plan, Place from, Place to, StreamScope const& scope)
{
    auto ordered = plan;
    // Sorts by source stride. A stride of 0, which repeats elements, wraps round and so goes last.
    std::ranges::stable_sort(std::span{ordered.axes.data(), ordered.rank}, {},
        [](CopyPlan::Axis const& axis) { return static_cast<std::uint64_t>(std::abs(axis.source)) - 1; });
    scope.onStreamOf(to.device,
        [&](StreamScope const& local)
        {
            if (plan.isFlat() && plan.run < kLeastStagedUpload && !from.isPatchy)
            {
                queueBytes(plan.source, plan.destination, plan.run, local);
                return;
            }
            Pipeline{ordered, Pipeline::Direction::kUP, local}.run();
        });
}

void download(CopyPlan const& plan, Place from, StreamScope const& scope)
{
    scope.onStreamOf(from.device,
        [&](StreamScope const& local) {
            Pipeline{plan, Pipeline::Direction::kDOWN, local}.run();
        });
}

void downloadAtOnce(void const* source, void* destination, std::size_t bytes, StreamScope const& scope)
{
    StagingSlot slot{scope.get(), scope.getDevice(), StagingSlot::kMostPerStream, true};
    queueBytes(source, slot.data(), bytes, scope);
    slot.finishUse(scope);
    std::memcpy(destination, slot.data(), bytes);
}

} // namespace tensorhold
