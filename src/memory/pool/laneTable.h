#pragma once

#include "lifetime/useSet.h"
#include "memory/pool/laneGroup.h"

#include <deque>
#include <limits>
#include <memory>

namespace tensorhold::detail::pool
{

//! A pool's lanes, by timeline and arena. The caller has the pool's lock, except where a method is for a hit.
//!
//! Invariants: a group that has free memory is stocked; no group is destroyed before the table, since a hit may be
//! about to lock one that it found a moment ago.
class LaneTable
{
public:
    static constexpr std::size_t kAll = std::numeric_limits<std::size_t>::max();

    //! While one of these lives, every call takes the slow path, and so waits for the pool's lock.
    class Pause
    {
    public:
        //! Waits for the hits that have begun.
        explicit Pause(LaneTable& table);
        Pause(Pause const&) = delete;
        Pause& operator=(Pause const&) = delete;
        ~Pause();

    private:
        LaneTable& mTable;
    };

    //! For a hit: the group of `key` with its meter locked, or null if the slow path is needed.
    [[nodiscard]] LaneGroup* lockForHit(Timeline::LaneKey key) noexcept
    {
        auto const hash = hashOf(key);
        for (auto const& slot : mBuckets[hashToBits(hash, kBucketBits)].slots)
        {
            if (slot.hash.load(std::memory_order_acquire) == hash)
            {
                auto* const group = slot.group.load(std::memory_order_acquire);
                group->meter.lock.lock();
                if (group->key == key && mPauses.load(std::memory_order_acquire) == 0) [[likely]]
                {
                    return group;
                }
                group->meter.lock.unlock();
                break;
            }
        }
        return nullptr;
    }

    //! Says that the group may have free memory, so that misses look at it. For a hit too. The caller has its lock.
    void markStocked(LaneGroup& group) noexcept
    {
        if (!std::exchange(group.isStocked, true)) [[unlikely]]
        {
            group.nextArrival = mArrivals.load();
            while (!mArrivals.compare_exchange_weak(group.nextArrival, &group))
            {
            }
        }
    }

    [[nodiscard]] LaneGroup* findGroup(Timeline const& timeline);

    //! The lane's group is then stocked, so the caller may give it memory.
    [[nodiscard]] Lane& findOrAdd(Timeline const& timeline, ArenaId arena);

    //! The lanes of the first `mostGroups` stocked groups.
    [[nodiscard]] std::vector<Lane*> listStocked(std::size_t mostGroups = kAll);

    //! Puts the first `mostGroups` last, so that each has its turn. Those that are empty cease to be stocked, except
    //! for that of `caller`.
    void turnOver(std::size_t mostGroups, Lane const* caller);

    //! Forgets the timelines that have no free memory and, as far as the pool can know, will free no more.
    void dropFinished();

    void eraseLanesIn(ArenaId arena);

    //! The work that forgotten timelines had queued, as far as it may not have finished.
    [[nodiscard]] UseSet& getForgottenWork() noexcept
    {
        return mForgottenWork;
    }

    [[nodiscard]] std::size_t countGroups() const noexcept
    {
        return mGroups.size();
    }

    [[nodiscard]] std::vector<Lane*> listAll();

    //! Those of all groups, in use or not.
    [[nodiscard]] std::vector<Meter*> listMeters();

    void validate();

private:
    static constexpr int kBucketBits = 8;

    struct Slot
    {
        std::atomic<std::uint64_t> hash{};
        std::atomic<LaneGroup*> group{};
    };

    struct alignas(64) Bucket
    {
        std::array<Slot, 4> slots;
    };

    //! Never 0. Only a hint: the group's own key decides.
    [[nodiscard]] static std::uint64_t hashOf(Timeline::LaneKey key) noexcept
    {
        return (key.first.id << 4) | (static_cast<std::uint64_t>(key.first.kind) << 2)
            | (static_cast<std::uint64_t>(key.second) << 1) | 1;
    }

    [[nodiscard]] LaneGroup& addGroup(Timeline::LaneKey key);
    //! Lets hits find the group. With too many in its bucket, it takes another's slot.
    void publish(LaneGroup& group, Timeline::LaneKey key) noexcept;
    void takeArrivals();

    std::array<Bucket, std::size_t{1} << kBucketBits> mBuckets{};
    alignas(64) std::atomic<int> mPauses{};
    alignas(64) std::atomic<LaneGroup*> mArrivals{}; //!< Those stocked since takeArrivals, linked by nextArrival.
    std::deque<LaneGroup*> mStocked;
    std::map<Timeline::LaneKey, LaneGroup*> mGroups;
    std::vector<std::unique_ptr<LaneGroup>> mStorage;
    std::vector<LaneGroup*> mUnused;
    std::size_t mGroupsAfterLastDrop{};
    std::size_t mEvictions{};
    UseSet mForgottenWork;
};

} // namespace tensorhold::detail::pool
