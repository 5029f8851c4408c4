#include "memory/runtime/checker.h"

#include "core/environment.h"
#include "core/fail.h"
#include "core/forkWatch.h"
#include "core/sizeMath.h"
#include "lifetime/deviceFences.h"
#include "memory/diagnosis/exitReport.h"
#include "memory/diagnosis/paint.h"
#include "memory/runtime/pressure.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/diagnosis.h"

#include <cstdlib>
#include <list>
#include <map>
#include <mutex>

namespace tensorhold
{
namespace
{

using checking::Paint;

constexpr std::byte kGuardByte{0xFD};
//! NaN in every float type that has one with all bits set, and -1 in the signed integers.
constexpr std::byte kPoisonByte{0xFF};

constexpr std::size_t kQuarantineBytes = 256 * kMiB;
constexpr std::size_t kQuarantineBlocks = 4096;
constexpr std::size_t kFaultsKept = 10;

std::size_t extentOf(GuardedBlock const& block) noexcept
{
    return roundUp(block.bytes + Checker::kGuardBytes, detail::pool::kBlockAlignment);
}

Paint guardOf(GuardedBlock const& block) noexcept
{
    return {{static_cast<std::byte*>(block.address) + block.bytes, extentOf(block) - block.bytes}, block.device,
        kGuardByte};
}

Paint poisonOf(GuardedBlock const& block) noexcept
{
    return {{static_cast<std::byte*>(block.address), extentOf(block)}, block.device, kPoisonByte};
}

//! A forked child leaves everything alone, since the blocks and perhaps the lock are the parent's.
//! Invariant: a block is either live with its guard written, or quarantined and poisoned.
class PaintChecker final : public Checker
{
public:
    PaintChecker()
    {
        checking::scheduleExitReport();
        Pressure::add(Pressure::Stage::kFREED,
            [this](Shortage const& shortage)
            {
                bool const isOnGpu = shortage.memory == MemoryType::kGPU;
                return releaseIf([isOnGpu](GuardedBlock const& block) { return (block.device >= 0) == isOnGpu; });
            });
    }

    void guard(GuardedBlock const& block, CUstream stream) override
    {
        if (mFork.isInherited())
        {
            return;
        }
        if (block.device >= 0)
        {
            // Again, since the guards can be read only while the driver is open.
            std::call_once(mIsScheduledAfterDriver, checking::scheduleExitReport);
        }
        guardOf(block).queue(stream);
        std::scoped_lock const lock{mMutex};
        mLive.insert_or_assign(block.address, Live{block, ++mLastSerial});
    }

    std::optional<GuardedBlock> takeGuarded(void const* address) override
    {
        if (mFork.isInherited())
        {
            return std::nullopt;
        }
        std::scoped_lock const lock{mMutex};
        auto const entry = mLive.extract(address);
        return entry ? std::optional{entry.mapped().block} : std::nullopt;
    }

    void quarantine(GuardedBlock const& block, std::shared_ptr<void> hold) override
    {
        std::scoped_lock const lock{mMutex};
        inspect(block, false);
        poisonOf(block).apply();
        mQuarantine.push_back({block, std::move(hold)});
        mQuarantinedBytes += block.bytes;
        while (mQuarantine.size() > (mQuarantinedBytes > kQuarantineBytes ? 1 : kQuarantineBlocks))
        {
            release(mQuarantine.begin());
        }
    }

    void drain(void const* pool) override
    {
        releaseIf([pool](GuardedBlock const& block) { return block.pool == pool; });
    }

    void forget(void const* pool) override
    {
        drain(pool);
        if (!mFork.isInherited())
        {
            std::scoped_lock const lock{mMutex};
            std::erase_if(mLive, [pool](auto const& entry) { return entry.second.block.pool == pool; });
        }
    }

    void checkGuardsOf(TagId tag) override
    {
        forGpuBlocksOf(tag, [this](GuardedBlock const& block) { inspect(block, false); });
    }

    void renewGuardsOf(TagId tag) override
    {
        forGpuBlocksOf(tag, [](GuardedBlock const& block) { guardOf(block).apply(); });
    }

    std::size_t withoutGuard(void const* address, std::size_t bytes) override
    {
        std::scoped_lock const lock{mMutex};
        auto const found = mLive.find(address);
        return found != mLive.end() ? found->second.block.bytes : bytes;
    }

    [[nodiscard]] bool isInherited() const noexcept
    {
        return mFork.isInherited();
    }

    void checkAll()
    {
        std::unique_lock lock{mMutex};
        // The guards of blocks that are allocated during the wait may not be written yet.
        auto const lastSerial = mLastSerial;
        lock.unlock();
        awaitAllDevices("checkMemory");
        lock.lock();
        for (auto const& [address, entry] : mLive)
        {
            if (entry.serial <= lastSerial && !(entry.block.device >= 0 && tagOf(entry.block.tag).isAsleep))
            {
                inspect(entry.block, false);
            }
        }
        for (auto const& entry : mQuarantine)
        {
            inspect(entry.block, true);
        }
        if (auto const count = std::exchange(mFaultCount, 0); count != 0)
        {
            fail("checkMemory: {} {} damaged:{}", count, count == 1 ? "block was" : "blocks were",
                std::exchange(mFaults, {}));
        }
    }

private:
    struct Live
    {
        GuardedBlock block;
        std::uint64_t serial{};
    };

    struct Quarantined
    {
        GuardedBlock block;
        std::shared_ptr<void> hold;
    };

    //! Each fault is reported once, since the paint is restored.
    void inspect(GuardedBlock const& block, bool isFreed)
    {
        auto const paint = isFreed ? poisonOf(block) : guardOf(block);
        auto const offset = block.device >= 0 && isDriverClosed() ? std::nullopt : paint.findChange();
        if (!offset)
        {
            return;
        }
        auto text = formatText("{}: byte {} of the {} block of {} bytes at {} was written",
            isFreed ? "use after free" : "overrun", isFreed ? *offset : block.bytes + *offset, describeTag(block.tag),
            block.bytes, block.address);
        logMessage(LogLevel::kERROR, text);
        if (++mFaultCount <= kFaultsKept)
        {
            mFaults += "\n  " + text;
        }
        paint.apply();
    }

    std::list<Quarantined>::iterator release(std::list<Quarantined>::iterator entry)
    {
        detail::logFailure([&] { inspect(entry->block, true); });
        mQuarantinedBytes -= entry->block.bytes;
        return mQuarantine.erase(entry);
    }

    //! Returns whether it released any.
    bool releaseIf(std::function<bool(GuardedBlock const&)> const& isDue)
    {
        if (mFork.isInherited())
        {
            return false;
        }
        std::scoped_lock const lock{mMutex};
        auto const before = mQuarantine.size();
        for (auto next = mQuarantine.begin(); next != mQuarantine.end();)
        {
            next = isDue(next->block) ? release(next) : std::next(next);
        }
        return mQuarantine.size() != before;
    }

    void forGpuBlocksOf(TagId tag, std::function<void(GuardedBlock const&)> const& visit)
    {
        std::scoped_lock const lock{mMutex};
        for (auto const& [address, entry] : mLive)
        {
            if (entry.block.tag == tag && entry.block.device >= 0)
            {
                visit(entry.block);
            }
        }
    }

    ForkWatch mFork;
    std::once_flag mIsScheduledAfterDriver;
    std::mutex mMutex; //!< Guards all below.
    std::map<void const*, Live> mLive;
    std::uint64_t mLastSerial{};
    std::list<Quarantined> mQuarantine; //!< Oldest first.
    std::size_t mQuarantinedBytes{};
    std::size_t mFaultCount{};
    std::string mFaults;
};

//! Never destroyed, so that static buffers can be freed at exit.
PaintChecker* findPaintChecker()
{
    static auto* const checker = environment::kDebug.read().value_or(false) ? new PaintChecker : nullptr;
    return checker;
}

} // namespace

Checker* Checker::get()
{
    return findPaintChecker();
}

void checkMemory()
{
    auto* const checker = findPaintChecker();
    if (checker == nullptr || checker->isInherited())
    {
        fail("checkMemory: the checking mode is off; start the process with TENSORHOLD_DEBUG=1");
    }
    checker->checkAll();
}

} // namespace tensorhold
