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

//! Where the ledger and the process's pool for the same memory see each other, so that a tag has one limit and one
//! peak for both. Each side writes its own figure, under its own lock, since a hit has no time for an atomic sum.
struct JointTally
{
    std::atomic<std::size_t> inPool{};
    std::atomic<std::size_t> inLedger{};
    std::atomic<std::size_t> claimed{}; //!< The ledger's blocks that are being allocated.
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

    [[nodiscard]] bool hasRoom(std::size_t liveBytes, std::size_t bytes) const noexcept
    {
        auto const most = limit.load(std::memory_order_relaxed);
        return bytes <= most && liveBytes <= most - bytes;
    }

    //! What to say where there is no room.
    [[nodiscard]] std::string describeLimit(std::size_t liveBytes) const;

    //! `device` is -1 but for GPU memory. Takes no lock, since pools ask under theirs.
    [[nodiscard]] JointTally& jointTallyIn(MemoryType memory, int device);
    //! Those of the ledger and the process's pools, with the GPU memory on `device` or on all.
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

//! The tags are 1 to this.
inline std::atomic<TagId> gLastTag{0};

inline std::atomic<bool> gHasSleepableTag{false};

[[nodiscard]] Tag& tagOf(TagId tag) noexcept;

//! Throws Error, naming `operation`, if there is none.
[[nodiscard]] TagId findTag(char const* operation, std::string_view name);

[[nodiscard]] TagUsage& usageIn(TagStats& stats, MemoryType memory) noexcept;

//! The quoted name, or "untagged".
[[nodiscard]] std::string describeTag(TagId tag);

//! What an allocation is for.
enum class Purpose : std::uint8_t
{
    kUSER,
    kPIECE,    //!< Another allocator will place blocks in it. It is counted, but neither sleeps nor gets a guard.
    kINTERNAL, //!< The library's own, which no tag counts.
};

struct Label
{
    TagId tag{};
    Purpose purpose{};
};

//! Its tag may be detail::kAskTagSource, so read the tag with currentTagLabel.
inline constinit thread_local Label gLabel{};

inline std::atomic<TagId (*)() noexcept> gTagSource{};

//! Thread-local data costs a call in a shared library, which a process without tags is spared.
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
    std::size_t roundedBytes{}; //!< What that takes.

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
