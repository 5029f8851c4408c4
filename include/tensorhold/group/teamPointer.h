#pragma once

#include <cstdint>

//! \file
//! Plain data for kernel arguments. inKernel.h has the operations.

namespace tensorhold
{

//! The most ranks that one TeamPointer reaches.
inline constexpr int kMostTeamRanks = 16;

//! An address for `multimem` instructions alone. It is a type of its own because an ordinary store to it, or a
//! `multimem` store to an ordinary address, goes wrong silently.
template <typename T>
struct MulticastPointer
{
    T* address; //!< Null without multicast.
};

//! One tensor on each rank of a team, as this rank reaches them.
template <typename T>
struct TeamPointer
{
    T* peers[kMostTeamRanks]; //!< In the order of the ranks, this one's included.
    MulticastPointer<T> multicast;
    int index; //!< This rank's place in `peers`.
    int size;
    bool lacksAtomics; //!< `addToAll` is refused. MulticastBuffer::getAtomicsProblem says why.
};

//! What kernels need of a DeviceBarrier.
struct BarrierRef
{
    //! A channel has a word for each sender's latest epoch, then one for this rank's own count.
    static constexpr int kChannelWords = 2 * kMostTeamRanks;
    //! In the first channel: not 0 once a wait of this rank has failed. It is quicker to read than `status`.
    static constexpr int kFailedWord = kMostTeamRanks + 1;
    // Values of `status` beside 0. A wait that timed out leaves 1 plus the place of the rank that it waited for.
    static constexpr std::uint32_t kGroupBroken = 0x100;
    static constexpr std::uint32_t kNoSuchChannel = 0x101;

    TeamPointer<std::uint32_t> words;
    std::uint32_t* status; //!< In host memory that the GPU reaches.
    std::uint64_t timeoutNanoseconds;
    int channels;
};

} // namespace tensorhold
