#pragma once

#include "core/forkWatch.h"
#include "core/spinLock.h"
#include "memory/diagnosis/recorder.h"
#include "memory/pool/growthPolicy.h"
#include "memory/pool/heldBlocks.h"
#include "memory/pool/laneTable.h"
#include "memory/pool/pageMap.h"
#include "memory/tags/tagTable.h"
#include "tensorhold/memory/devicePool.h"

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>

namespace tensorhold::detail::pool
{

using ByClass = std::array<std::size_t, 2>;

struct Census
{
    ByClass pages{};
    ByClass reservedBytes{};
    ByClass heldBlocks{};
    ByClass heldBytes{};
};

//! A live block, a held one, or the free memory between them.
struct Extent
{
    Range addresses;
    SizeClass sizeClass{};
    std::size_t liveBytes{};
    bool isHeld{};
};

//! The state behind a DevicePool, whose header has the contracts. One lock guards all of it, and is never held while
//! the host waits for the device.
//!
//! poolCore.cpp hands out and takes back blocks, and announce.cpp notes their uses; reclaim.cpp and grow.cpp serve
//! misses; trim.cpp gives memory back; describe.cpp reports on it; outOfMemory.cpp explains a refusal; validate.cpp
//! checks the whole. tagged.cpp, dormancy.cpp and growable.cpp have tags, sleep and growable blocks, and watched.cpp
//! the trace and the checking mode.
class PoolCore
{
public:
    explicit PoolCore(PoolOptions const& options);
    PoolCore(PoolCore const&) = delete;
    PoolCore& operator=(PoolCore const&) = delete;
    ~PoolCore();

    [[nodiscard]] static PoolCore& of(DevicePool& pool) noexcept
    {
        return *pool.mCore;
    }

    [[nodiscard]] static std::shared_ptr<PoolCore> share(DevicePool& pool) noexcept
    {
        return pool.mCore;
    }

    [[nodiscard]] Address allocate(
        std::size_t bytes, StreamRef stream, ArenaId arena, UsedBy usedBy = UsedBy::kOWN_STREAM);
    void free(Address address, StreamRef stream, UsedBy usedBy = UsedBy::kOWN_STREAM);
    //! The slow paths of those two, for a caller that has the timeline. `bytes` is not 0.
    [[nodiscard]] Address allocate(std::size_t bytes, Timeline const& timeline, ArenaId arena);
    void free(Address address, Timeline const& timeline);
    //! Places the fences behind what was freed so far, also by a framework. For the moments at which a program cannot
    //! have a capture in progress: as it synchronises the device, or is about to begin one.
    void fenceFreedMemory();

    //! False if no live block contains `address`.
    [[nodiscard]] bool addUse(Address address, StreamRef stream, bool untilFreed);
    bool addUse(Address address, Timeline::Key timeline, Milestone end, bool untilFreed);
    //! A quick addUse for a stream that is not capturing. False unless the stream has used the block before.
    [[nodiscard]] bool extendUse(Address address, StreamState const& stream);
    //! While a live block is subdivided, another allocator places blocks in it. Their uses and holds go to the log of
    //! uses.h, from which that allocator takes them.
    void setSubdivided(Address block, bool isSubdivided);
    [[nodiscard]] bool isSubdivided(Address address);
    //! The block's address, or 0 if no live block contains `address`.
    [[nodiscard]] Address addHold(Address address, HoldOn what);
    void dropHold(Address block, HoldOn what);
    [[nodiscard]] bool owns(Address address);

    [[nodiscard]] ArenaId createArena();
    void destroyArena(ArenaId arena);
    void enablePeerAccess(int peer);
    void trim(std::size_t keepBytes);
    void setLimit(std::size_t bytes);
    [[nodiscard]] std::size_t getLimit();
    void setPatience(std::chrono::milliseconds patience);
    [[nodiscard]] PoolStats getStats();
    void resetPeaks();
    [[nodiscard]] Census takeCensus();
    //! All memory that has a page, in address order.
    [[nodiscard]] std::vector<Extent> listExtents();
    //! The pages under `range`, in address order. Throws Error unless it lies in live blocks.
    [[nodiscard]] std::vector<Page> listPages(Range range);
    [[nodiscard]] std::vector<Block> listLiveBlocks();
    void validate();

    //! For the process's pools, before their first use. A tag's limit and peak then cover its other memory there too.
    void joinLedger() noexcept
    {
        mIsInLedger = true;
    }

    //! Adds to `all`, which has the tags from 1 on.
    void addTagUsage(std::span<TagStats> all);

    // The steps of a sleep and a wake, for a tag that is marked as asleep.

    //! False if the tag has no arena here. Throws Error, and changes nothing, if its memory cannot sleep.
    [[nodiscard]] bool beginDormancy(TagId tag);
    //! Gives up the tag's idle pages, and lists its memory that has contents. The devices' work is done.
    [[nodiscard]] std::vector<Range> tidyDormant(TagId tag);
    void unmapDormant(TagId tag);
    void releaseDormant(TagId tag);
    //! Makes room if it must.
    void mapDormant(TagId tag);
    void endDormancy(TagId tag);

    struct Owner
    {
        TagId tag{}; //!< The sleepable one whose arena has the address, or 0.
        bool isDormant{};
    };

    [[nodiscard]] Owner findOwner(Address address);

    //! A live block of one page, at the start of an arena of its own that has addresses for `maxBytes`.
    [[nodiscard]] Address addGrowable(std::size_t maxBytes);
    //! These two set the bytes that are wanted of it, unless those are more, or fewer, already.
    void growTo(Address block, std::size_t bytes);
    void shrinkTo(Address block, std::size_t bytes);
    void removeGrowable(Address block);

    //! Starts or stops writing rows, as the recorder is on or off.
    void followRecorder();
    //! For good, before the pool's first use.
    void keepOffTheRecord();
    //! For the end of the pool.
    void stopWatching();

    //! False on a device without virtual memory.
    [[nodiscard]] bool canMap() const noexcept
    {
        return mPages.getSource().canMap();
    }

    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

    //! True in a child forked after the pool was made. The pages, and perhaps the lock, are the parent's.
    [[nodiscard]] bool isInherited() const noexcept
    {
        return mFork.isInherited();
    }

private:
    using Lock = std::unique_lock<SpinLock>;
    using Arena = std::array<Zone, 2>;

    //! What the host has to wait for before an allocation tries again.
    struct HostWait
    {
        Fences all;
        Fences any; //!< Until one passes, or the deadline.
        std::optional<std::chrono::steady_clock::time_point> deadline;
        int rounds{}; //!< How often the allocation has waited at the limit.

        void run() const;
    };

    //! One allocation that its lane could not serve.
    struct Miss
    {
        Lane& lane;
        Zone& zone;
        std::size_t size;
        DeviceFences deviceFences;
        std::size_t ceiling; //!< The most to reserve: the limit, or less once the device has refused a page.
    };

    struct TagState
    {
        Tag const* tag;
        JointTally* joint;
        Tally tally{};
        ArenaId arena{}; //!< The default one until a sleepable tag allocates.
        bool isDormant{};

        //! After any change of the tally.
        void publish() const noexcept
        {
            joint->inPool.store(tally.liveBytes, std::memory_order_relaxed);
        }

        //! What the tag's limit applies to.
        [[nodiscard]] std::size_t getLimitedBytes() const noexcept
        {
            return tally.liveBytes + joint->inLedger.load(std::memory_order_relaxed)
                + joint->claimed.load(std::memory_order_relaxed);
        }
    };

    //! What an out-of-memory message is about.
    struct Request
    {
        char const* operation;
        TagId tag;
        std::size_t bytes;
    };

    // poolCore.cpp
    [[nodiscard]] Lock lock(char const* operation);
    [[nodiscard]] bool isQuick(StreamRef stream, StreamState*& state) const noexcept;
    [[nodiscard]] Timeline timelineOf(StreamRef stream, int defaultDevice, UsedBy usedBy = UsedBy::kOWN_STREAM) const;
    //! Throws Error unless createArena has made it, or it is the default one.
    [[nodiscard]] Arena& arenaOf(ArenaId arena, char const* operation);
    [[nodiscard]] Address allocateSlowly(std::size_t bytes, StreamRef stream, ArenaId arena, UsedBy usedBy);
    [[nodiscard]] Address allocateOn(Timeline const& timeline, std::size_t bytes, ArenaId arena);
    void freeSlowly(Address address, StreamRef stream, UsedBy usedBy);
    //! Without a timeline, the block waits for all work on `device`.
    void freeOn(Address address, Timeline const* timeline, int device);
    void freeUnchecked(Address address, Timeline const* timeline, int device);
    //! Changes `arena` to the tag's own if it has to. False leaves the request to the slow path.
    [[nodiscard]] bool admitsQuickly(Label label, std::size_t bytes, ArenaId& arena) const noexcept;
    //! For a sleepable tag or a growable block. Callers cannot name it.
    [[nodiscard]] ArenaId addHiddenArena(TagId owner);
    void addArena(ArenaId arena, TagId owner);
    //! Outside a hit.
    void enter(Block block, void const* stream);
    void leave(Region& region, Block block, void const* stream);
    [[noreturn]] void failNotLive(Address address);
    void addBlock(Block block) noexcept;
    void removeBlock(Region& region, Block block) noexcept;
    void returnBlock(Lane& lane, Block block);
    [[nodiscard]] Block blockContaining(Address address);
    //! Marks the live block that contains `address` as having uses, and returns its address or 0.
    [[nodiscard]] Address markUsed(Address address);

    // reclaim.cpp
    //! Returns 0 if the host has to wait and try again.
    [[nodiscard]] Address refill(Lane& lane, std::size_t bytes, HostWait& wait);
    //! Grows no further than is comfortable while there is other streams' work to wait for, which it lists in `wait`.
    [[nodiscard]] Address growPatiently(Miss& miss, HostWait& wait);
    [[nodiscard]] static Address takeIdle(Miss& miss);
    [[nodiscard]] DeviceFences deviceFencesFor(Lane const& caller, bool isAtLimit = false) const;
    void pollOthers(Lane const* caller, DeviceFences& deviceFences);
    void pollAll(Lane& caller);
    //! Moves what other lanes no longer use to the idle sets: of `zone`, or of all zones for null.
    bool gatherIdle(Lane const* caller, Zone const* zone);
    [[nodiscard]] Address waitForOthers(Miss& miss, HostWait& wait);

    // outOfMemory.cpp
    [[nodiscard]] std::string describeCeiling(std::size_t ceiling) const;
    [[nodiscard]] std::string describeContents(Timeline const* caller);
    //! `bound` says what the request has met.
    [[noreturn]] void failOutOfMemory(
        Request const& request, std::string const& bound, Timeline const* caller = nullptr);

    // grow.cpp. Each returns 0 where its means do not suffice.
    [[nodiscard]] Address grow(Miss& miss);
    [[nodiscard]] Address growWithinHeadroom(Miss& miss);
    [[nodiscard]] Address growByMapping(Miss& miss);
    //! Drops from `spares` the pages that are much larger than the zone, since the block would pin all of one. At the
    //! limit it releases idle ones to make room for smaller pages, and keeps the busy ones only if that is not enough.
    void avoidOversizedPages(Miss const& miss, std::vector<SparePage>& spares);
    //! Notes what the zone needs, and may drop from `spares` the pages of other zones that would take it past that.
    void rationOthersPages(Miss const& miss, std::vector<SparePage>& spares);
    [[nodiscard]] Address growByAllocating(Miss& miss);
    [[nodiscard]] Address carryOut(Miss& miss, std::vector<SparePage> const& spares, Budget const& budget);
    void addRegion(Zone& zone, std::size_t size);
    [[nodiscard]] bool isNearCeiling(Miss const& miss) const noexcept;
    [[nodiscard]] Budget budgetFor(Miss const& miss) const;
    //! The idle pages, and those that only `user`'s own work may use, in address order. Dormant ones are left out,
    //! unless they are `sleeper`'s.
    [[nodiscard]] std::vector<SparePage> listSpares(Timeline const* user, TagId sleeper = 0);
    void placePages(Lane& lane, Zone& zone, std::span<Placement> placements, std::vector<SparePage> const& spares);
    void sendPagesHome(Lane& lane);

    // trim.cpp
    [[nodiscard]] Fences listPendingFences(DeviceFences& deviceFences, Timeline const* except = nullptr);
    void collectIdle();
    //! Waits, unlocked, for all pending frees, and collects them.
    void settle(Lock& guard);
    //! Gives an idle page back to its source.
    void releasePage(SparePage const& spare);
    void releaseIdlePages(std::size_t keepBytes, std::optional<ArenaId> arena = std::nullopt);
    //! Runs `create`, which makes pages for up to the request's bytes. While that throws OutOfMemory, gives idle pages
    //! back and then waits, unlocked, for pending frees.
    void makingRoom(Lock& guard, Request const& request, std::function<void()> const& create);
    //! Throws OutOfMemory, for makingRoom, unless the limit has room.
    void claimRoom(std::size_t bytes) const;
    //! The arena has no page, and no alias that is in use.
    void eraseArena(ArenaId arena);

    // describe.cpp
    //! In address order.
    [[nodiscard]] std::vector<Block> listBlocks(SizeClass sizeClass);
    [[nodiscard]] std::vector<Block> listBlocks();

    // tagged.cpp
    [[nodiscard]] TagState& stateOf(TagId tag);
    //! Throws if the tag sleeps or has no room.
    void admit(Request const& request);
    [[nodiscard]] ArenaId chooseArena(Label label, ArenaId asked);
    [[nodiscard]] std::vector<Zone*> listZonesOf(TagId tag);

    // growable.cpp
    //! Backs `wanted` up to the end of a page, for the block at `origin`, and returns that. It is in no free set then.
    [[nodiscard]] Range backWithPages(Zone& zone, Address origin, Range wanted);
    [[nodiscard]] RangeAllocator* findFreeSet(Zone& zone, Range page);
    //! Backs `bytes` of the block, which is new if it has none.
    void extend(Lock& guard, Zone& zone, Block block, std::size_t bytes);
    void awaitPagesFor(Lock& guard, Zone const& zone);
    void setWanted(Block block, std::size_t bytes);
    //! A block that has no bytes is not in its region's table.
    void setBackedSize(Block block, std::size_t size);
    //! Gives up the pages beyond the wanted bytes, unless the block has a hold or sleeps.
    void shedPages(Address block);
    void releaseIfOnHost(ArenaId arena);
    void eraseAbandonedArenas();

    // watched.cpp
    void record(recording::Action action, Block block, void const* stream = nullptr);
    void recordReservedBytes();
    [[nodiscard]] Address allocateGuarded(Timeline const& timeline, std::size_t bytes, ArenaId arena);
    void freeGuarded(Address address, Timeline const* timeline, int device);
    //! Takes the lock. False if no block was in quarantine.
    bool drainQuarantine();

    SpinLock mLock;
    int mDevice;
    ForkWatch mFork;
    StreamState* mLegacyStream{};
    std::size_t mLargeBlocks{};
    //! Moved pages go home once usedBytes falls below this, so that a workload's next step finds the layout that the
    //! last one found, makes the same moves, and has aliases for them.
    std::size_t mLowTide{};
    std::uint64_t mLastHomecoming{};
    PoolStats mStats;
    GrowthPolicy mGrowth;
    PageMap mPages;
    LaneTable mLanes;
    HeldBlocks mHeld;
    std::set<Address> mSubdivided;
    std::map<ArenaId, Arena> mArenas;
    std::uint32_t mArenasMade{};
    std::vector<TagState> mTags;        //!< By id, as far as they have been used here.
    std::deque<JointTally> mOwnTallies; //!< Of a pool that has not joined the ledger.
    bool mIsInLedger{};
    std::map<Address, std::size_t> mGrowables; //!< The bytes wanted of each, which count as live in place of its size.
    std::vector<ArenaId> mAbandoned;           //!< Of growable blocks that are gone, oldest first.
    bool const mIsChecked;
    bool mIsRecorded{};
    bool mIsOffTheRecord{};
    std::size_t mRecordedReservedBytes{};
    std::size_t mRecordedFailure{}; //!< Its size, until the next success. A retry gets no row of its own.
    std::size_t mLimit;
    std::chrono::milliseconds mPatience{};
    Fences mOverdue; //!< They outlasted the patience, so there is no more waiting until one has passed.
};

} // namespace tensorhold::detail::pool
