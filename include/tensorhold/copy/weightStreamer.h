#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/tensor/tensorRef.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace tensorhold
{

class DevicePool;

//! Tensors that are used together, such as one layer's.
struct WeightGroup
{
    //! In any memory. The streamer copies them. One with null `data` gives only a type and a shape, and starts as
    //! zeros.
    std::vector<TensorRef> tensors;
    //! Streamed groups with the same number take turns in the same GPU memory. Give those that are held at once
    //! different numbers, or the streamer finds that out in the first pass, and then moves one.
    std::size_t slot{};
};

//! How a WeightStreamer gets its memory, and shares it with the rest of the program.
struct StreamerOptions
{
    //! Null is the process's pool of the current device. It must outlive the streamer and the graphs that use that.
    DevicePool* pool{};
    //! The part of the budget that the caller spends on weights of its own.
    std::size_t otherBytes{};
    //! Streams more groups when an allocation from the pool would otherwise fail, until `setBudget` or `prefer`.
    bool yieldsMemory = true;
    //! Called when groups may have changed places after the constructor, by the thread whose call or allocation has
    //! caused that. It may call the streamer's const methods, and must not throw. The destructor waits for it.
    std::function<void()> afterRearranging{};
    //! For a caller that runs other people's kernels, and cannot know what they write. Each turn of a streamed group
    //! then ends with a comparison of fingerprints, which reads the group once more. See WeightUse.
    bool checksWrites{};
};

//! Where the weights of a WeightStreamer lie now, and how much it has transferred so far.
struct StreamerStats
{
    std::size_t budget{};
    std::size_t leastBudget{};
    std::size_t gpuBytes{}; //!< All pages for weights and staging, with `otherBytes`.
    std::size_t peakGpuBytes{};
    std::size_t residentBytes{}; //!< With `otherBytes`.
    std::size_t streamedBytes{};
    std::size_t hostBytes{};        //!< Pinned.
    std::uint64_t loads{};          //!< Times that an acquire had a streamed group brought in. Replays do not count.
    std::uint64_t loadedBytes{};    //!< Those groups' sizes.
    std::uint64_t sentBytes{};      //!< What crossed the link for them, or for a wrong guess at the next.
    std::uint64_t rearrangements{}; //!< Times that groups changed places, for which the host waits.
};

//! What the caller has done with a group that it releases.
//! What the work between `acquire` and `release` has done to a group.
enum class WeightUse : std::uint8_t
{
    //! It has left the group as it was. With `checksWrites`, if that is untrue, the group's next `acquire` throws Error
    //! before any work can read the stale bytes. So the host then stays within one pass of the GPU. In a graph, such a
    //! write ends the context's work with an error, as a failed assertion in a kernel does. While a graph exists,
    //! this means kUNKNOWN outside it.
    kREAD,
    //! It has changed the group. For a streamed one, the host later waits while it is packed again.
    kWRITTEN,
    //! With `checksWrites`, `release` waits for the work and finds out, but in a capture this means kREAD. Without that
    //! option it means kWRITTEN.
    kUNKNOWN
};

//! Runs weights that exceed a budget of GPU memory. As many groups as fit stay resident. The others lie packed in
//! pinned memory, and cross the link ahead of their turn, in the order that the streamer has seen so far.
//!
//! Addresses never change, but a group's bytes are there only between `acquire` and `release`. Once the order repeats,
//! neither call maps memory or blocks the host. Thread-safe. After an error every group still has its contents.
//!
//! Both calls can be captured in a graph, which then brings its own groups in. Order each replay with the other
//! replays and passes, as with any memory that they all write, and hold no streamed group across one. While such a
//! graph exists, no group can change places and no streamed one can be written.
class TENSORHOLD_API WeightStreamer
{
public:
    static constexpr std::size_t kAlignment = 512;

    //! The least that the constructor takes.
    [[nodiscard]] static std::size_t findLeastBudget(
        std::span<WeightGroup const> groups, StreamerOptions const& options = {});

    //! List the groups in their usual order. The tensors are read behind the work on `stream`, and may be freed on
    //! return. Throws Error, with the least that would do, for a budget that is too small.
    WeightStreamer(std::span<WeightGroup const> groups, std::size_t budget, StreamerOptions const& options = {},
        StreamRef stream = {});
    WeightStreamer(WeightStreamer const&) = delete;
    WeightStreamer& operator=(WeightStreamer const&) = delete;
    //! Waits for the work on the groups. Memory that a graph uses stays until the graph is gone.
    ~WeightStreamer();

    //! Row-major, in GPU memory.
    [[nodiscard]] TensorRef getTensor(std::size_t group, std::size_t index) const;

    //! The work queued on `stream` from now on finds the group's bytes. It may be held several times, on any streams.
    //! Throws Error if the budget has no room for it beside the groups that are held.
    void acquire(std::size_t group, StreamRef stream = {});

    //! Ends one `acquire`, behind the work queued on `stream`. It does so even if it throws. Returns whether the turn
    //! counts as a write.
    bool release(std::size_t group, StreamRef stream = {}, WeightUse use = WeightUse::kREAD);

    //! Held groups stay where they are. Throws Error, and changes nothing, for a budget that is too small. For one that
    //! the pool cannot supply, it throws OutOfMemory and keeps the earlier one.
    //!
    //! A budget that only just fits every group has no room for the staging, of up to 66 MiB. On a change from such a
    //! budget, the first groups leave unpacked to make that room.
    void setBudget(std::size_t bytes);

    //! Gives these groups the first claim to be resident, as for the model of a pipeline that runs next. Those that
    //! become resident keep their packed copies, so that they leave again quickly. Does nothing while a graph exists.
    void prefer(std::span<std::size_t const> groups);

    [[nodiscard]] bool isResident(std::size_t group) const;
    [[nodiscard]] StreamerStats getStats() const;

private:
    class State;

    std::shared_ptr<State> mState;
};

} // namespace tensorhold
