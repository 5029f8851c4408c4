#pragma once

#include "lifetime/timeline.h"

#include <atomic>
#include <map>
#include <optional>
#include <vector>

namespace tensorhold
{

//! Stands for a use that the library cannot see, such as another process's. The use lasts as long as this object.
class HoldToken
{
public:
    //! With `needsPages`, the holder depends on the very pages, and not only on the address and the contents.
    explicit HoldToken(bool needsPages = false) noexcept
        : mNeedsPages{needsPages}
    {
    }

    HoldToken(HoldToken const&) = delete;
    HoldToken& operator=(HoldToken const&) = delete;

    ~HoldToken()
    {
        ++mEnded;
    }

    [[nodiscard]] bool needsPages() const noexcept
    {
        return mNeedsPages;
    }

    //! How many holds have ended so far, so that a watcher of many need look only after a change.
    [[nodiscard]] static std::uint64_t countEnded() noexcept
    {
        return mEnded.load();
    }

private:
    static inline std::atomic<std::uint64_t> mEnded{0};

    bool mNeedsPages;
};

//! One reason why memory may not be reused yet: queued work, a graph, or a hold.
struct Use
{
    Milestone end{};
    //! Where the work runs. Two uses by one timeline become one. Holds and some others have none.
    Timeline::Key timeline{};
    //! It also covers the work that is queued on the timeline from now until the memory is freed.
    bool untilFreed{};
    //! It stands for work that a framework's program may have queued without telling us. The stream that freed the
    //! memory need not wait for it.
    bool isUnannounced{};
    std::weak_ptr<HoldToken const> hold{};
};

//! Who may still touch one piece of memory. Not thread-safe.
//!
//! Invariant: a use is forgotten only once it is over or another covers it, so no timeline has two that could be one.
class UseSet
{
public:
    //! One fence for each stream, for a look at many sets.
    using StreamFences = std::map<StreamState const*, Milestone>;

    UseSet() = default;
    UseSet(UseSet const&) = default;
    UseSet(UseSet&&) noexcept = default;
    UseSet& operator=(UseSet other) noexcept;
    ~UseSet();

    //! Only for all work queued on `device`.
    [[nodiscard]] static UseSet ofDevice(int device);

    //! Rises whenever a use that has no fence yet gets one or is forgotten, in any set. While it stands still, a use
    //! that was added also covers the later work of its stream in the same epoch, which need not be added again.
    [[nodiscard]] static std::uint64_t getGeneration() noexcept
    {
        return mGeneration.load();
    }

    void add(Use use);
    void add(UseSet const& other);

    //! Adds the work queued on `stream` so far to its use. False if it has none that is still without a fence.
    [[nodiscard]] bool extend(StreamState const& stream) noexcept;

    //! Says that the memory is freed now, so that the uses that last until then have an end. Makes no driver call.
    void close() noexcept;

    //! Places the streams' fences now, so that they do not land behind later work.
    void placeFences();

    //! For memory that is still live: forgets the uses that are over. Does nothing once the driver is closed.
    void dropFinished(DeviceFences& deviceFences, StreamFences& streamFences);

    template <typename Predicate>
    void eraseIf(Predicate predicate)
    {
        noteChange();
        std::erase_if(mUses, predicate);
    }

    //! For memory that is freed: polls until it finds a use that is not over. Unannounced uses do not count. A timeline
    //! in `lagging` is taken to be busy without a query, and one that is found busy is added.
    //! Queued work is never over once the driver is closed.
    [[nodiscard]] bool isOver(DeviceFences& deviceFences, std::vector<Timeline::Key>& lagging);
    [[nodiscard]] bool isOver();

    //! True if earlier polls have found every use over, the unannounced ones too.
    [[nodiscard]] bool wasOver() const noexcept;

    //! Adds the fences of the queued work to `fences`. Returns false if the memory waits for more than those: for a
    //! graph, a hold, or a fence that cannot be placed now.
    bool listFences(DeviceFences& deviceFences, Fences& fences);

    //! Blocks the host until the queued work is done, unless the driver is closed. It harms no capture, so a destructor
    //! may call it. False if a capture in progress keeps it from waiting for some of the work.
    bool awaitQueuedWork();

    [[nodiscard]] bool waitsForGraph() const noexcept;
    [[nodiscard]] bool hasHold() const noexcept;
    [[nodiscard]] bool hasHoldOnPages() const noexcept;

    [[nodiscard]] bool empty() const noexcept
    {
        return mUses.empty();
    }

    [[nodiscard]] std::vector<Use> const& list() const noexcept
    {
        return mUses;
    }

    void validate() const;

private:
    //! False unless the set has a use that can stand for `use` too.
    [[nodiscard]] bool merge(Use const& use) noexcept;

    //! Before any change but a new or a longer use.
    void noteChange() const noexcept;

    static inline std::atomic<std::uint64_t> mGeneration{1};

    std::vector<Use> mUses;
};

} // namespace tensorhold
