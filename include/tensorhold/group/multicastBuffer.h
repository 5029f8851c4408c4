#pragma once

#include "tensorhold/core/shape.h"
#include "tensorhold/group/group.h"
#include "tensorhold/group/teamPointer.h"
#include "tensorhold/tensor/iBuffer.h"

#include <algorithm>

namespace tensorhold
{

namespace detail::sharing
{
class TeamAllocation;
} // namespace detail::sharing

//! A buffer on each of some ranks of one domain. A rank reaches its own, each peer's and, with multicast, all at once.
//!
//! It starts uninitialised. Dropping it is no collective call, and its memory is reused only once every rank has
//! dropped it and finished the work queued before. Empty or released, it has only null addresses.
class TENSORHOLD_API MulticastBuffer : public virtual IBuffer
{
public:
    //! Allocates nothing. Throws Error unless `ranks` are at least two of the domain's, this one among them.
    MulticastBuffer(DataType type, std::set<int> const& ranks, Group const& group = Group::getDefault());
    //! Collective over `ranks`, which all throw if their sizes or types differ. Throws Error for a size of 0.
    MulticastBuffer(
        std::size_t size, DataType type, std::set<int> const& ranks, Group const& group = Group::getDefault());

    MulticastBuffer(MulticastBuffer&& other) noexcept;
    MulticastBuffer& operator=(MulticastBuffer&& other) noexcept;
    ~MulticastBuffer() override;

    using IBuffer::data;

    [[nodiscard]] void* data() override;
    [[nodiscard]] void const* data() const override;
    //! For `multimem` instructions alone. Null without multicast.
    [[nodiscard]] void* dataMC() const noexcept;
    //! A host array with each rank's address, in the order of the ranks.
    [[nodiscard]] void* dataIpcList() const noexcept;
    [[nodiscard]] std::span<void* const> getPeers() const noexcept;

    //! For kernels. Throws Error if the buffer is empty or has more than 16 ranks.
    template <typename T>
    [[nodiscard]] TeamPointer<T> getTeamPointer() const
    {
        auto const peers = getPeers();
        TeamPointer<T> team{
            {}, {static_cast<T*>(dataMC())}, checkTeam(), static_cast<int>(peers.size()), !getAtomicsProblem().empty()};
        std::transform(peers.begin(), peers.end(), team.peers, [](void* peer) { return static_cast<T*>(peer); });
        return team;
    }

    [[nodiscard]] bool hasMulticast() const noexcept
    {
        return dataMC() != nullptr;
    }

    //! Why there is no multicast. Empty if there is.
    [[nodiscard]] std::string getMulticastProblem() const;
    //! Why `addToAll` would not be atomic, and so is refused, as between GPUs that only PCIe joins. Empty if it works.
    [[nodiscard]] std::string getAtomicsProblem() const;

    [[nodiscard]] std::set<int> const& getRanks() const noexcept;
    [[nodiscard]] std::size_t getSize() const override;
    //! What was granted, which may be more than was asked for.
    [[nodiscard]] std::size_t getCapacity() const override;
    [[nodiscard]] DataTypeEnum getDataType() const override;
    //! The group's.
    [[nodiscard]] MemoryType getMemoryType() const override;
    [[nodiscard]] int getDevice() const override;

    //! **Collective** beyond the capacity, where it also loses the contents. If it throws, nothing has changed. Throws
    //! Error for a size of 0.
    void resize(std::size_t size) override;
    void release() override;

protected:
    //! As resize, with the shape for the ranks to compare.
    void resizeTo(char const* operation, std::size_t size, Shape const& shape);

private:
    //! Returns this rank's place.
    [[nodiscard]] int checkTeam() const;

    Group mGroup;
    std::shared_ptr<std::set<int> const> mRanks; //!< Never null, so that the source of a move can allocate again.
    DataType mType;
    std::size_t mSize{};
    std::shared_ptr<detail::sharing::TeamAllocation> mAllocation;
};

} // namespace tensorhold
