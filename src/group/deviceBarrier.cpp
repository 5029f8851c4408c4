#include "tensorhold/group/deviceBarrier.h"

#include "group/groupState.h"
#include "group/runNow.h"
#include "tensorhold/group/multicastBuffer.h"
#include "tensorhold/memory/allocators.h"

#include <atomic>

namespace tensorhold
{
namespace
{

constexpr char const* kOperation = "DeviceBarrier";

//! Pinned for a GPU, so that the host can read and raise it while a kernel waits.
std::shared_ptr<std::uint32_t> makeStatus(int device, std::chrono::milliseconds timeout)
{
    if (device < 0)
    {
        return std::make_shared<std::uint32_t>(0);
    }
    DeviceGuard const guard{device};
    constexpr auto kBytes = sizeof(std::uint32_t);
    std::shared_ptr<void> pinned{PinnedAllocator{}.allocate(kBytes),
        [](void* address) { detail::logFailure([address] { PinnedAllocator{}.deallocate(address, kBytes); }); }};
    auto* const word = new (pinned.get()) std::uint32_t{0};
    return {word, [kept = std::move(pinned), device, timeout](std::uint32_t* /*same*/) mutable {
                detail::sharing::dropWhenIdle(std::move(kept), device, {}, timeout);
            }};
}

} // namespace

struct DeviceBarrier::State
{
    Group group;
    MulticastBuffer words;
    std::shared_ptr<std::uint32_t> status{};
    BarrierRef ref{};
};

DeviceBarrier::DeviceBarrier(
    std::set<int> const& ranks, int channels, Group const& group, std::optional<std::chrono::milliseconds> timeout)
{
    auto& shared = detail::sharing::GroupState::of(group);
    shared.checkRanks(kOperation, ranks);
    if (channels < 1 || channels > kMostChannels || ranks.size() > kMostTeamRanks)
    {
        fail("DeviceBarrier: has 1 to {} channels and at most {} ranks, not {} and {}", kMostChannels, kMostTeamRanks,
            channels, ranks.size());
    }
    auto const patience = timeout.value_or(shared.getTimeout());
    detail::sharing::checkTimeout(kOperation, patience);

    auto const count = static_cast<std::size_t>(channels) * BarrierRef::kChannelWords;
    mState = std::make_shared<State>(State{group, MulticastBuffer{count, DataType::kUINT32, ranks, group}});
    // No rank may signal another that has yet to clear its words.
    shared.vote(kOperation, ranks, "clear",
        [&]
        {
            std::span const own{static_cast<std::byte*>(mState->words.data()), mState->words.getSizeInBytes()};
            auto const device = shared.getDevice();
            if (device >= 0)
            {
                detail::sharing::zeroNow(device, own);
            }
            else
            {
                std::ranges::fill(own, std::byte{});
            }
            mState->status = makeStatus(device, shared.getTimeout());
        });
    shared.watch(mState->status);
    mState->ref = {mState->words.getTeamPointer<std::uint32_t>(), mState->status.get(),
        static_cast<std::uint64_t>(std::chrono::nanoseconds{patience}.count()), channels};
}

BarrierRef const& DeviceBarrier::getRef() const noexcept
{
    return mState->ref;
}

void DeviceBarrier::check() const
{
    auto const status = std::atomic_ref{*mState->status}.load(std::memory_order_acquire);
    if (status == 0)
    {
        return;
    }
    auto const& ranks = mState->words.getRanks();
    auto const rank = mState->group.getRank();
    detail::sharing::GroupState::of(mState->group)
        .breakOff(kOperation,
            status <= ranks.size()
                ? formatText("rank {} did not arrive within {} ms of rank {}", *std::next(ranks.begin(), status - 1),
                    mState->ref.timeoutNanoseconds / 1'000'000, rank)
                : formatText("rank {} used a channel beyond the {} that there are", rank, mState->ref.channels));
}

} // namespace tensorhold
