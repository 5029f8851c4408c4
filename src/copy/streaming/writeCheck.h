#pragma once

#include "copy/streamScope.h"
#include "copy/streaming/groupStore.h"

namespace tensorhold::streaming
{

//! Finds out whether a turn has changed a streamed group, by comparing fingerprints on the turn's stream. Not
//! thread-safe, and the device must be current.
//!
//! Only groups whose packed copy is up to date need this, since any other is packed again before it leaves its slot.
class WriteCheck
{
public:
    WriteCheck(GroupStore& store, int device, std::size_t groupCount);
    WriteCheck(WriteCheck const&) = delete;
    WriteCheck& operator=(WriteCheck const&) = delete;
    //! Waits for its work, and logs the changes that nobody has asked about.
    ~WriteCheck();

    //! Queues the taking of the group's fingerprints, unless it has those of the packed copy. The work queued on the
    //! stream so far leaves that copy's bytes in the slot.
    void queueReference(std::size_t group, StreamScope const& scope);

    //! Queues the comparison with those. No host code runs between the replays of a graph, so in a capture a change
    //! stops the GPU's work with an error.
    void queueComparison(std::size_t group, StreamScope const& scope);

    //! Waits for the group's comparisons outside captures, and tells whether one has found a change.
    [[nodiscard]] bool hasChanged(std::size_t group);
    //! Drops the verdict of the comparisons so far, without waiting for them.
    void forgetChange(std::size_t group) noexcept;

private:
    struct Group
    {
        std::size_t offset{};                   //!< In the pinned memory: a word for the verdict, then fingerprints.
        std::optional<std::uint64_t> reference; //!< The store's count of saves when the fingerprints were taken.
        OrderPoint compared;
        bool isChanged{};
        bool isForgotten{}; //!< The verdict of the comparisons so far no longer matters.
    };

    void queueKernels(std::size_t group, bool compares, StreamScope const& scope);
    [[nodiscard]] std::byte const* provideKey();

    GroupStore& mStore;
    int mDevice;
    std::vector<Group> mGroups;
    std::size_t mPinnedBytes{};
    PinnedArena mArena;
    std::span<std::byte> mPinned; //!< It begins with the key. Empty until the first use.
    std::uint64_t mKeyedRing{};   //!< The store's count of rings when the key was last sent.
};

} // namespace tensorhold::streaming
