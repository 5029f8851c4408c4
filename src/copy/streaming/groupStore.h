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
    //! Waits for the work that has been released.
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

    //! Waits for all released work, and for what was sent ahead.
    void settle();

    //! Fills in the bytes of memory.
    void report(StreamerStats& stats) const noexcept;

private:
    struct Group
    {
        std::shared_ptr<Slot> slot;
        bool isResident{};
        std::unique_ptr<SavedPieces> packed; //!< Null before the first save.
        bool isSaved = true;                 //!< `packed` has the group's present bytes.
    };

    //! Saves the group, and takes its slot away.
    void evict(std::size_t group);
    void provideRing();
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
    std::optional<PageSet> mRingPages;
    // These two end first, since they use the pages above.
    PageViews mViews;
    PackedRing mRing;
};

} // namespace tensorhold::streaming
