#pragma once

#include "tensorhold/detail/core/export.h"

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensorhold
{

//! What is given here holds for the tag from then on, in every scope and thread.
struct TagOptions
{
    static constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

    //! Gives its GPU blocks an arena of their own, so that sleepTag can release their pages.
    bool isSleepable{};
    //! The most live bytes on each GPU, in each other kind of memory, and in each pool of the caller's own. Beyond it
    //! an allocation throws OutOfMemory.
    std::optional<std::size_t> limit{};
};

namespace detail
{

//! 0 is no tag.
using TagId = std::uint16_t;

//! Finds or makes the tag, and applies the options.
[[nodiscard]] TENSORHOLD_API TagId openTag(std::string_view name, TagOptions const& options);
//! Makes `tag` the thread's, and returns the one before.
TENSORHOLD_API TagId exchangeTag(TagId tag) noexcept;

//! A thread that has this in place of a tag asks the tag source at each allocation. Python's scopes need that, since
//! they follow tasks, and one thread can end them for another.
inline constexpr TagId kAskTagSource = std::numeric_limits<TagId>::max();
//! A process has one source. It is called with locks held, so it must neither wait nor allocate from Tensorhold.
TENSORHOLD_API void setTagSource(TagId (*source)() noexcept) noexcept;

//! Whether what this thread allocates now would get a sleepable tag.
[[nodiscard]] TENSORHOLD_API bool isUnderSleepableTag() noexcept;

} // namespace detail

//! Labels what this thread allocates until the scope ends. The innermost scope counts. A block keeps its tag until it
//! is freed, on whichever thread. A new thread has no tag until it opens a scope of its own.
class [[nodiscard]] TagScope
{
public:
    //! Throws Error unless `name` is 1 to 128 bytes without a control character, and for a process's 1024th name.
    explicit TagScope(std::string_view name, TagOptions const& options = {})
        : mOuter{detail::exchangeTag(detail::openTag(name, options))}
    {
    }

    TagScope(TagScope const&) = delete;
    TagScope& operator=(TagScope const&) = delete;

    ~TagScope()
    {
        detail::exchangeTag(mOuter);
    }

private:
    detail::TagId mOuter;
};

//! What a tag holds in one kind of memory.
struct TagUsage
{
    std::size_t liveBytes{}; //!< Without those that sleep.
    std::size_t peakBytes{};
    //! The pages that the tag has to itself, and its blocks in shared pages, rounded up.
    std::size_t reservedBytes{};
};

//! A tag's options and state, and what it holds in each kind of memory.
struct TagStats
{
    std::string name;
    bool isSleepable{};
    bool isAsleep{};
    std::size_t limit{};
    std::size_t sleepingBytes{};
    TagUsage gpu{};
    TagUsage cpu{};
    TagUsage pinned{};
    TagUsage managed{};
    std::size_t backupBytes{}; //!< The pinned memory of its backups, for all devices, whether it sleeps or not.
};

//! Every tag, in the order of first use, with the GPU memory on `device` or on all. The peak of several pools is the
//! sum of their peaks. Makes no driver call.
[[nodiscard]] TENSORHOLD_API std::vector<TagStats> getTagStats(std::optional<int> device = {});

} // namespace tensorhold
