#pragma once

#include "copy/streaming/budgetPlan.h"
#include "copy/streaming/packedRing.h"
#include "memory/residency/pageSet.h"
#include "tensorhold/copy/weightStreamer.h"

namespace tensorhold::streaming
{

//! Pages that groups are mapped onto. A resident group has a slot to itself.
struct Slot
{
    Slot(DevicePool& pool, std::size_t mostBytes)
        : pages{pool, mostBytes}
    {
    }

    PageSet pages;
    std::size_t plannedBytes{};
    std::optional<std::size_t> occupant; //!< The group whose bytes it has, behind `lastUse`.
    OrderPoint lastUse;                  //!< Behind the last load and every release, outside captures.
};

//! Where each group's bytes are: in a slot, packed on the host, or both. It makes the moves for which the host waits.
//! Not thread-safe, and the device must be current.
//!
//! Invariants: a group that is not saved is its slot's occupant; a group's addresses show its slot or nothing; the
//! pages never exceed the larger of two successive plans. After an error no contents are lost, and `prepare` makes up
//! for what is missing.
class GroupStore
{
public:
    //! All groups start as zeros, and have no place until `occupy`. Sizes are multiples of 256, and not 0.
    GroupStore(DevicePool& pool, std::span<std::size_t const> sizes, std::size_t granularity);
    GroupStore(GroupStore const&) = delete;
    GroupStore& operator=(GroupStore const&) = delete;
    //! Calls `settleForGood`.
    ~GroupStore();

    //! The first half of moving the groups to where `plan` has them: it saves those that move, and frees their pages.
    //! `demands` are those that the plan was made for.
    void vacate(BudgetPlan const& plan, std::span<Demand const> demands);
    //! The second half. Groups that become resident keep their packed copies if `keepsCopies`. A resident one that was
    //! never used gets its pages only in `prepare`.
    void occupy(BudgetPlan const& plan, std::span<Demand const> demands, bool keepsCopies);

    //! Maps the group. A resident one also gets its bytes; for a streamed one, another's changes are saved first.
    Slot& prepare(std::size_t group);

    //! Packs the group if it has changed. It is not held.
    void save(std::size_t group);
    //! The group is its slot's occupant.
    void markWritten(std::size_t group) noexcept;

    //! Whether the packed copy has the group's present bytes.
    [[nodiscard]] bool isSaved(std::size_t group) const noexcept
    {
        return mGroups[group].isSaved;
    }

    [[nodiscard]] std::uint64_t countSaves(std::size_t group) const noexcept
    {
        return mGroups[group].saves;
    }

    //! Null for a group that is all zeros, or that has changed since it was packed.
    [[nodiscard]] SavedPieces const* findPacked(std::size_t group) const noexcept;

    //! Null for a group without a place.
    [[nodiscard]] Slot* findSlot(std::size_t group) const noexcept
    {
        return mGroups[group].slot.get();
    }

    [[nodiscard]] bool isResident(std::size_t group) const noexcept
    {
        return mGroups[group].isResident;
    }

    [[nodiscard]] Range getAddresses(std::size_t group) const noexcept
    {
        return mViews.getAddresses(group);
    }

    //! For the work outside captures.
    [[nodiscard]] PackedRing& getRing() noexcept
    {
        return mRing;
    }

    [[nodiscard]] std::span<std::byte> getRingMemory() const noexcept;

    //! GPU memory for a key of fingerprints, in the ring's pages. The plan streams some group. The contents last for as
    //! long as `countRings` stays the same.
    [[nodiscard]] std::byte* provideKeyMemory();

    [[nodiscard]] std::uint64_t countRings() const noexcept
    {
        return mRings;
    }

    //! Of the pinned bytes that `report` gives.
    [[nodiscard]] std::atomic<std::size_t>& getHostCounter() noexcept
    {
        return mHostBytes;
    }

    //! Waits for all released work, and for what was sent ahead.
    void settle();
    //! The same before memory is freed. If that fails, it waits for the whole device.
    void settleForGood() noexcept;

    //! Fills in the bytes of memory.
    void report(StreamerStats& stats) const noexcept;

private:
    struct Group
    {
        std::shared_ptr<Slot> slot;
        bool isResident{};
        std::unique_ptr<SavedPieces> packed; //!< Null before the first save.
        bool isSaved = true;                 //!< `packed` has the group's present bytes.
        std::uint64_t saves{};
    };

    //! Saves the group, and takes its slot away.
    void evict(std::size_t group);
    void provideRing(std::size_t bytes);
    //! A budget that only just fits every group has no ring. The first groups then leave unpacked, and this turns their
    //! pages into the start of the new plan's ring, in which the others are packed.
    void tryProvideStaging(BudgetPlan const& plan, std::size_t mostGpuBytes);
    void grow(PageSet& pages, std::size_t bytes);
    void fillResident(std::size_t group);
    [[nodiscard]] std::size_t countGpuBytes() const noexcept;

    DevicePool& mPool;
    std::size_t mLargestGroup;
    std::atomic<std::size_t> mHostBytes{0};
    std::size_t mPeakGpuBytes{};
    bool mKeepsCopies{};
    std::vector<Group> mGroups;
    std::map<std::size_t, std::shared_ptr<Slot>> mSharedSlots; //!< By their numbers.
    std::size_t mPlannedRingBytes{};
    std::uint64_t mRings{};
    std::optional<PageSet> mRingPages;
    // These two end first, since they use the pages above.
    PageViews mViews;
    PackedRing mRing;
};

} // namespace tensorhold::streaming
