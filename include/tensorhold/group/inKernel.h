#pragma once

#include "tensorhold/core/error.h"
#include "tensorhold/group/multimem.h"
#include "tensorhold/group/teamPointer.h"

#include <atomic>
#include <chrono>
#include <thread>

//! \file
//! Operations on a team's tensors, for kernels and, on a group of host memory, for plain C++.
//!
//! They order nothing. Pass a barrier after the ranks have written and before any reads, and again before the memory is
//! reused. Sums of floats may differ in their last bits between multicast and the fallback.

#ifdef __CUDACC__
#define TENSORHOLD_TEAM_FUNCTION __host__ __device__ inline
#else
#define TENSORHOLD_TEAM_FUNCTION inline
#endif

namespace tensorhold
{

//! The fallbacks, over each rank's own address.
namespace unicast
{

//! Writes every rank's copy, one after another.
template <typename T>
TENSORHOLD_TEAM_FUNCTION void store(TeamPointer<T> const& team, std::size_t index, Packet<T> const& packet)
{
    for (int peer = 0; peer < team.size; ++peer)
    {
        reinterpret_cast<Packet<T>*>(team.peers[peer])[index] = packet;
    }
}

//! Adds in the order of the ranks, so that all get the same bits. Narrow floats are added as float, and integers wrap.
template <typename T>
TENSORHOLD_TEAM_FUNCTION Packet<T> loadSum(TeamPointer<T> const& team, std::size_t index)
{
    static_assert(multimem::kCanSum<T>);
    using Unsigned = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
    using Sum = std::conditional_t<std::is_integral_v<T>, Unsigned, std::conditional_t<sizeof(T) == 8, double, float>>;
    Sum sums[Packet<T>::kCount] = {};
    Packet<T> packet;
    for (int peer = 0; peer < team.size; ++peer)
    {
        packet = reinterpret_cast<Packet<T> const*>(team.peers[peer])[index];
        for (int item = 0; item < Packet<T>::kCount; ++item)
        {
            sums[item] += static_cast<Sum>(packet.values[item]);
        }
    }
    for (int item = 0; item < Packet<T>::kCount; ++item)
    {
        packet.values[item] = static_cast<T>(sums[item]);
    }
    return packet;
}

//! Adds to one element, not a packet, of every rank's copy, atomically. Fails if the GPUs lack native atomics.
template <typename T>
TENSORHOLD_TEAM_FUNCTION void add(TeamPointer<T> const& team, std::size_t element, T value)
{
    static_assert(multimem::kCanAdd<T>);
    if (team.lacksAtomics)
    {
        // The additions of two GPUs would silently overwrite each other.
        constexpr char const* kRefusal = "addToAll: needs native atomics between the GPUs; see getAtomicsProblem()";
#ifdef __CUDA_ARCH__
        __assert_fail(kRefusal, __FILE__, __LINE__, "addToAll"); // Unlike `assert`, it stays under NDEBUG.
#else
        throw Error{kRefusal};
#endif
    }
    for (int peer = 0; peer < team.size; ++peer)
    {
#ifdef __CUDA_ARCH__
        using Word = std::conditional_t<std::is_integral_v<T> && sizeof(T) == 8, unsigned long long, T>;
        atomicAdd_system(reinterpret_cast<Word*>(team.peers[peer] + element), static_cast<Word>(value));
#else
        std::atomic_ref<T>{team.peers[peer][element]}.fetch_add(value, std::memory_order_relaxed);
#endif
    }
}

} // namespace unicast

//! Writes packet `index` on every rank.
template <typename T>
TENSORHOLD_TEAM_FUNCTION void storeToAll(TeamPointer<T> const& team, std::size_t index, Packet<T> const& packet)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    if (team.multicast.address != nullptr)
    {
        return multimem::store(team.multicast, index, packet);
    }
#endif
    unicast::store(team, index, packet);
}

//! The sum of packet `index` over all ranks.
template <typename T>
TENSORHOLD_TEAM_FUNCTION Packet<T> sumOfAll(TeamPointer<T> const& team, std::size_t index)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    if constexpr (detail::kSumsFp8 || !detail::kIsFp8<T>)
    {
        if (team.multicast.address != nullptr)
        {
            return multimem::loadSum(team.multicast, index);
        }
    }
#endif
    return unicast::loadSum(team, index);
}

//! Adds `value` to one element on every rank, atomically. If `team.lacksAtomics`, it fails the kernel with an
//! assertion.
template <typename T>
TENSORHOLD_TEAM_FUNCTION void addToAll(TeamPointer<T> const& team, std::size_t element, T value)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    if (team.multicast.address != nullptr)
    {
        return multimem::add(team.multicast, element, value);
    }
#endif
    unicast::add(team, element, value);
}

namespace detail
{

TENSORHOLD_TEAM_FUNCTION void storeRelease(std::uint32_t* word, std::uint32_t value)
{
#ifdef __CUDA_ARCH__
    asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
#else
    std::atomic_ref{*word}.store(value, std::memory_order_release);
#endif
}

TENSORHOLD_TEAM_FUNCTION std::uint32_t loadAcquire(std::uint32_t* word)
{
#ifdef __CUDA_ARCH__
    std::uint32_t value;
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
#else
    return std::atomic_ref{*word}.load(std::memory_order_acquire);
#endif
}

//! Orders accesses through the multicast address with those through the others.
TENSORHOLD_TEAM_FUNCTION void fenceAliases()
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.alias;" ::: "memory");
#endif
}

//! On the host this also gives way to the awaited rank, which may need the core.
TENSORHOLD_TEAM_FUNCTION std::uint64_t nanosecondsWhileWaiting()
{
#ifdef __CUDA_ARCH__
    std::uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
#else
    std::this_thread::yield();
    return static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
#endif
}

TENSORHOLD_TEAM_FUNCTION bool meetPeers(BarrierRef const& barrier, int channel)
{
    if (channel < 0 || channel >= barrier.channels)
    {
        storeRelease(barrier.status, BarrierRef::kNoSuchChannel);
        return false;
    }
    auto const& team = barrier.words;
    auto const first = channel * BarrierRef::kChannelWords;
    auto* const own = team.peers[team.index] + first;
    auto const epoch = ++own[kMostTeamRanks];
    fenceAliases();
    for (int peer = 0; peer < team.size; ++peer)
    {
        storeRelease(team.peers[peer] + first + team.index, epoch);
    }
    std::uint64_t start = 0;
    for (int peer = 0; peer < team.size; ++peer)
    {
        // The difference stays right when the epoch wraps. The status is across the link, so it is read seldom.
        for (unsigned spins = 1; static_cast<std::int32_t>(loadAcquire(own + peer) - epoch) < 0; ++spins)
        {
            if (spins % 64 != 0)
            {
                continue;
            }
            auto const now = nanosecondsWhileWaiting();
            start = start != 0 ? start : now;
            if (loadAcquire(barrier.status) != 0)
            {
                return false;
            }
            if (now - start > barrier.timeoutNanoseconds)
            {
                storeRelease(barrier.status, 1 + peer);
                return false;
            }
        }
    }
    fenceAliases();
    return true;
}

} // namespace detail

//! For one thread of each rank: returns true once all have arrived, with their earlier writes visible. Returns false
//! at the barrier's timeout, or if the group breaks before all have arrived; DeviceBarrier::check then says why. After
//! that, this rank's waits return false at once, on every channel.
//!
//! A channel serves one caller at a time on each rank. Its count lies in the team's memory, so a graph can be replayed.
[[nodiscard]] TENSORHOLD_TEAM_FUNCTION bool arriveAndWait(BarrierRef const& barrier, int channel = 0)
{
    // A rank that has skipped work must not arrive again: a late peer would take that for the end of the work.
    auto* const hasFailed = barrier.words.peers[barrier.words.index] + BarrierRef::kFailedWord;
    if (detail::loadAcquire(hasFailed) == 0 && detail::meetPeers(barrier, channel))
    {
        return true;
    }
    detail::storeRelease(hasFailed, 1);
    return false;
}

#ifdef __CUDACC__
//! arriveAndWait for a whole thread block, all of whose threads call it.
[[nodiscard]] __device__ inline bool syncBlocks(BarrierRef const& barrier, int channel)
{
    detail::fenceAliases();
    __syncthreads();
    bool const isFirst = threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0;
    bool const hasPassed = __syncthreads_and(!isFirst || arriveAndWait(barrier, channel)) != 0;
    detail::fenceAliases();
    return hasPassed;
}
#endif

} // namespace tensorhold
