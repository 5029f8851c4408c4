#pragma once

#include "tensorhold/group/group.h"
#include "tensorhold/group/teamPointer.h"

namespace tensorhold
{

//! The memory behind `arriveAndWait` and `syncBlocks` of inKernel.h. Copies are the same barrier. Its end waits for
//! this rank's queued work.
class TENSORHOLD_API DeviceBarrier
{
public:
    static constexpr int kMostChannels = 1 << 16;

    //! Collective over `ranks`, of which there are 2 to 16. A wait gives up after the group's timeout, or `timeout`.
    explicit DeviceBarrier(std::set<int> const& ranks, int channels = 1, Group const& group = Group::getDefault(),
        std::optional<std::chrono::milliseconds> timeout = std::nullopt);

    // A move copies, so that no barrier is ever left unusable.
    DeviceBarrier(DeviceBarrier const&) = default;
    DeviceBarrier& operator=(DeviceBarrier const&) = default;

    [[nodiscard]] BarrierRef const& getRef() const noexcept;

    //! Throws Error, naming the cause, if a wait has failed or the group is broken. A timeout breaks the group. It
    //! waits for no work, so synchronise first.
    void check() const;

private:
    struct State;

    std::shared_ptr<State> mState; //!< Never null.
};

} // namespace tensorhold
