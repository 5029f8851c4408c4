#include "copy/staging/stagingRing.h"

#include "copy/staging/uncountedPinned.h"
#include "core/fail.h"
#include "core/heap.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/memory/pinned.h"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>
#include <vector>

namespace tensorhold
{
namespace
{

//! The staging slots of the process. Each is idle, on loan to a StagingSlot, or busy with queued work. Thread-safe.
class Ring
{
public:
    //! A stream's id. Its handle would not do: that may name another stream on another device or thread, or later on.
    using Owner = unsigned long long;

    struct Loan
    {
        void* memory{};               //!< Null if the borrower has to pin it.
        std::shared_ptr<Fence> fence; //!< Earlier work on the memory, which the borrower must wait for.
        bool isGranted = true;
    };

    static Ring& get()
    {
        static auto& ring = *[]
        {
            Pressure::add(Pressure::Stage::kCACHES,
                [](Shortage const& shortage) { return shortage.memory == MemoryType::kPINNED && get().trim(); });
            return new Ring;
        }();
        return ring;
    }

    //! Lends an idle slot, or else the oldest busy one of the same stream. With `mayGrow`, it may also allow a new one.
    Loan borrow(Owner owner, std::size_t share, bool mayGrow)
    {
        std::scoped_lock const lock{mMutex};
        collect();
        auto const found = mHeld.find(owner);
        auto const held = found != mHeld.end() ? found->second : 0;
        if (held < std::min(share, StagingSlot::kSlots - mHeldInAll) && (!mIdle.empty() || (mayGrow && fitsLimit())))
        {
            ++mHeld[owner];
            ++mHeldInAll;
            if (mIdle.empty())
            {
                return {};
            }
            // The slot that came back last is the likeliest to be in the CPU's cache.
            Loan loan{mIdle.back(), nullptr};
            mIdle.pop_back();
            return loan;
        }
        auto const oldest = std::ranges::find(mBusy, owner, &Busy::owner);
        if (oldest == mBusy.end())
        {
            return {nullptr, nullptr, false};
        }
        Loan loan{oldest->memory, std::move(oldest->fence)};
        mBusy.erase(oldest);
        return loan;
    }

    void giveBack(Owner owner, void* memory, std::shared_ptr<Fence> fence)
    {
        std::scoped_lock const lock{mMutex};
        if (fence)
        {
            mBusy.push_back({owner, memory, std::move(fence)});
            return;
        }
        release(owner, memory);
    }

private:
    struct Busy
    {
        Owner owner;
        void* memory;
        std::shared_ptr<Fence> fence;
    };

    //! Staging makes do with less rather than have the user's idle memory unpinned.
    static bool fitsLimit()
    {
        return getPinnedStats().bytes + StagingSlot::kBytes <= getPinnedLimit();
    }

    void release(Owner owner, void* memory)
    {
        if (memory != nullptr)
        {
            mIdle.push_back(memory);
        }
        --mHeldInAll;
        if (--mHeld.at(owner) == 0)
        {
            mHeld.erase(owner);
        }
    }

    //! Makes the busy slots whose work is done idle. Once one of a stream's is still busy, its later ones are too.
    void collect()
    {
        std::vector<Owner> lagging;
        for (auto next = mBusy.begin(); next != mBusy.end();)
        {
            auto const busy = next++;
            if (std::ranges::find(lagging, busy->owner) != lagging.end())
            {
                continue;
            }
            if (!busy->fence->hasPassed())
            {
                lagging.push_back(busy->owner);
                continue;
            }
            release(busy->owner, busy->memory);
            mBusy.erase(busy);
        }
    }

    //! True if there was anything to unpin.
    bool trim()
    {
        std::unique_lock lock{mMutex};
        collect();
        auto const idle = std::exchange(mIdle, {});
        lock.unlock();
        for (auto* const memory : idle)
        {
            UncountedPinned::release(memory);
        }
        return !idle.empty();
    }

    std::mutex mMutex;
    std::vector<void*> mIdle;
    std::list<Busy> mBusy;              //!< Oldest first.
    std::map<Owner, std::size_t> mHeld; //!< How many slots each stream has, on loan or busy.
    std::size_t mHeldInAll{};
};

} // namespace

StagingSlot::StagingSlot(CUstream stream, int device, std::size_t share, bool isNeeded)
    : mStream{stream}
    , mDevice{device}
{
    check(driver().streamGetId(stream, &mOwner), "cuStreamGetId");
    for (bool const mayGrow : {true, false})
    {
        auto loan = Ring::get().borrow(mOwner, share, mayGrow);
        if (!loan.isGranted)
        {
            break;
        }
        try
        {
            mPinned = loan.memory != nullptr ? loan.memory : UncountedPinned::acquire(kBytes);
            mFence = std::move(loan.fence);
            return;
        }
        catch (OutOfMemory const&)
        {
            Ring::get().giveBack(mOwner, nullptr, nullptr);
        }
        catch (...)
        {
            Ring::get().giveBack(mOwner, nullptr, nullptr);
            throw;
        }
    }
    if (isNeeded)
    {
        mHeap = allocateHeapScratch("staging a copy", kBytes);
    }
}

StagingSlot::~StagingSlot()
{
    if (mPinned != nullptr)
    {
        detail::logFailure([this] { Ring::get().giveBack(mOwner, mPinned, std::move(mFence)); });
    }
    else
    {
        detail::logFailure([this] { wait(); });
    }
}

void StagingSlot::announceUse()
{
    try
    {
        mFence = Fence::afterStream(mStream, mDevice);
        if (!mFence)
        {
            fail("a copy of pageable memory cannot go on, since its stream has begun a capture");
        }
    }
    catch (...)
    {
        detail::logFailure([this] { check(driver().streamSynchronize(mStream), "cuStreamSynchronize"); });
        throw;
    }
}

void StagingSlot::finishUse(StreamScope const& scope)
{
    try
    {
        scope.synchronize();
        mFence.reset();
    }
    catch (...)
    {
        detail::logFailure([this] { announceUse(); });
        throw;
    }
}

void StagingSlot::wait() const
{
    if (mFence)
    {
        mFence->synchronize();
    }
}

} // namespace tensorhold
