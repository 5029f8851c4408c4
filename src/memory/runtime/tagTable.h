#pragma once

#include "tensorhold/core/memoryType.h"
#include "tensorhold/memory/tags.h"

#include <algorithm>
#include <atomic>
#include <utility>

// The process's tags, and which one each thread allocates under.

namespace tensorhold
{

using detail::TagId;

//! A block's entry in its pool has this many bits for the tag.
inline constexpr int kTagBits = 10;

//! A tag's bytes in one kind of memory. The ledger and the process's pool for that memory both write here, so that the
//! tag has one limit and one peak. Each has a figure of its own.
struct JointTally
{
    std::atomic<std::size_t> inPool{};
    std::atomic<std::size_t> inLedger{};
    std::atomic<std::size_t> claimed{}; //!< Bytes of allocations that are still in progress.
    std::atomic<std::size_t> peakBytes{};

    void notePeak() noexcept
    {
        constexpr auto kRelaxed = std::memory_order_relaxed;
        auto const live = inPool.load(kRelaxed) + inLedger.load(kRelaxed);
        auto peak = peakBytes.load(kRelaxed);
        while (live > peak && !peakBytes.compare_exchange_weak(peak, live, kRelaxed))
        {
        }
    }
};

//! Never destroyed.
struct Tag
{
    std::string name;
    std::atomic<std::size_t> limit{TagOptions::kNoLimit};
    std::atomic<bool> isSleepable{};
    std::atomic<bool> isAsleep{};
    std::atomic<std::size_t> backupBytes{};

    [[nodiscard]] bool hasRoom(std::size_t liveBytes, std::size_t bytes) const noexcept
    {
        auto const most = limit.load(std::memory_order_relaxed);
        return bytes <= most && liveBytes <= most - bytes;
    }

    //! Explains the limit, for the message of an allocation that would pass it.
    [[nodiscard]] std::string describeLimit(std::size_t liveBytes) const;

    //! `device` is -1 unless the memory is a GPU's. Takes no lock, since pools call it while they hold theirs.
    [[nodiscard]] JointTally& jointTallyIn(MemoryType memory, int device);
    //! Adds the joint peaks to `stats`. Of GPU memory, it takes that on `device`, or else that on all devices.
    void addPeaks(std::optional<int> device, TagStats& stats) const;

private:
    struct Place
    {
        MemoryType memory;
        int device;
        JointTally tally{};
        std::atomic<Place*> next{};
    };

    std::atomic<Place*> mPlaces{};
};

//! The tags that have been opened have the ids from 1 to this.
inline std::atomic<TagId> gLastTag{0};

inline std::atomic<bool> gHasSleepableTag{false};

[[nodiscard]] Tag& tagOf(TagId tag) noexcept;

//! Throws Error, naming `operation`, if no tag has that name.
[[nodiscard]] TagId findTag(char const* operation, std::string_view name);

[[nodiscard]] TagUsage& usageIn(TagStats& stats, MemoryType memory) noexcept;

//! The quoted name, or "untagged".
[[nodiscard]] std::string describeTag(TagId tag);

//! What an allocation is for.
enum class Purpose : std::uint8_t
{
    kUSER,
    kPIECE,    //!< Another allocator will place blocks in it. It gets no guard, and may be of a hidden arena.
    kINTERNAL, //!< The library's own, which no tag counts.
};

//! What a thread's next allocation is counted as.
struct Label
{
    TagId tag{};
    Purpose purpose{};
};

//! Its tag may be detail::kAskTagSource, so read the tag with currentTagLabel.
inline constinit thread_local Label gLabel{};

inline std::atomic<TagId (*)() noexcept> gTagSource{};

//! A process without tags skips the thread-local label, since reading that costs a call in a shared library.
[[nodiscard]] inline Label currentTagLabel() noexcept
{
    if (gLastTag.load(std::memory_order_relaxed) == 0)
    {
        return {};
    }
    auto label = gLabel;
    if (label.tag == detail::kAskTagSource) [[unlikely]]
    {
        label.tag = gTagSource.load(std::memory_order_relaxed)();
    }
    return label;
}

//! Sets the purpose of the calling thread's allocations for a scope.
class PurposeScope
{
public:
    explicit PurposeScope(Purpose purpose) noexcept
        : mOuter{std::exchange(gLabel, {purpose == Purpose::kINTERNAL ? TagId{} : gLabel.tag, purpose})}
    {
    }

    PurposeScope(PurposeScope const&) = delete;
    PurposeScope& operator=(PurposeScope const&) = delete;

    ~PurposeScope()
    {
        gLabel = mOuter;
    }

private:
    Label mOuter;
};

//! An amount of memory.
struct Tally
{
    std::size_t liveBytes{};    //!< What was asked for.
    std::size_t roundedBytes{}; //!< What that takes after the allocator's rounding.

    Tally& operator+=(Tally other) noexcept
    {
        liveBytes += other.liveBytes;
        roundedBytes += other.roundedBytes;
        return *this;
    }

    Tally& operator-=(Tally other) noexcept
    {
        liveBytes -= other.liveBytes;
        roundedBytes -= other.roundedBytes;
        return *this;
    }

    friend bool operator==(Tally, Tally) = default;
};

} // namespace tensorhold
