#pragma once

#include "tensorhold/core/memoryType.h"
#include "tensorhold/detail/core/export.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

namespace tensorhold
{

namespace detail::sharing
{
class GroupState;
} // namespace detail::sharing

//! Whether a group's tensors get a multicast address, at which one store reaches every rank.
enum class MulticastPolicy : std::uint8_t
{
    kREQUIRE, //!< An allocation fails without it.
    kPREFER,
    kOFF
};

//! `memory`, `multicast` and `arenaBytes` must be the same on every rank.
struct GroupOptions
{
    MemoryType memory = MemoryType::kGPU; //!< Or kCPU, which needs no driver.
    std::optional<int> device{};          //!< The current one if absent.
    MulticastPolicy multicast = MulticastPolicy::kPREFER;
    //! For each collective call, up to a day.
    std::chrono::milliseconds timeout = std::chrono::seconds{60};
    //! The least that is allocated at a time. Later tensors that fit share it, and its multicast object.
    std::size_t arenaBytes = std::size_t{128} << 20;
    //! Ranks with one name share memory. If empty: `TENSORHOLD_HOST_ID`, or else what tells machines and containers
    //! apart.
    std::string host{};
};

//! Processes that allocate tensors together. Those on one host form a *domain*, and reach each other's memory.
//!
//! A collective call is made by all the ranks that it names, in one order. If one of them fails, all throw, and the
//! group goes on working. If one dies or misses the timeout, the others throw Error naming it, and the group is broken
//! for good. No destructor waits for a peer. Copies are the same group, and are thread-safe.
class TENSORHOLD_API Group
{
public:
    //! Fills `all` with each rank's `mine`, in rank order. Throws if that takes longer than `timeout`.
    using AllGather = std::function<void(
        std::span<std::byte const> mine, std::span<std::byte> all, std::chrono::milliseconds timeout)>;

    //! Collective over all ranks. Calls `allGather` once, with secrets that give access to the group's memory.
    Group(int rank, int size, AllGather const& allGather, GroupOptions const& options = {});

    // A move copies, so that no group is ever left unusable.
    Group(Group const&) = default;
    Group& operator=(Group const&) = default;

    //! The group of the calls that name none. Throws Error if there is none.
    [[nodiscard]] static Group getDefault();
    static void setDefault(std::optional<Group> group);

    [[nodiscard]] int getRank() const noexcept;
    [[nodiscard]] int getSize() const noexcept;
    //! The ranks on this host.
    [[nodiscard]] std::set<int> const& getDomain() const noexcept;
    //! -1 for host memory.
    [[nodiscard]] int getDevice() const noexcept;
    //! True if two ranks of the domain are on one GPU. Their kernels then take turns, so a wait in one is slow.
    [[nodiscard]] bool sharesGpu() const noexcept;

    //! Collective over the domain. It waits for no GPU work.
    void barrier() const;

    //! Collective over the domain: waits until every rank's GPU is idle, then frees the sockets and all memory that no
    //! tensor has. It frees them even if it throws. A second call does nothing.
    void close() const;

private:
    friend class detail::sharing::GroupState;

    std::shared_ptr<detail::sharing::GroupState> mState; //!< Never null.
};

} // namespace tensorhold
