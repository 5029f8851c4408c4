#include "tensorhold/group/multicastBuffer.h"

#include "group/groupState.h"
#include "memory/runtime/ledger.h"

#include <limits>

namespace tensorhold
{

MulticastBuffer::MulticastBuffer(DataType type, std::set<int> const& ranks, Group const& group)
    : mGroup{group}
    , mRanks{std::make_shared<std::set<int>>(ranks)}
    , mType{type}
{
    static_cast<void>(getDataTypeInfo(type));
    detail::sharing::GroupState::of(group).checkRanks("MulticastBuffer", ranks);
}

MulticastBuffer::MulticastBuffer(std::size_t size, DataType type, std::set<int> const& ranks, Group const& group)
    : MulticastBuffer{type, ranks, group}
{
    MulticastBuffer::resize(size);
}

// NOLINTBEGIN(performance-move-constructor-init): the source keeps its group and ranks
MulticastBuffer::MulticastBuffer(MulticastBuffer&& other) noexcept
    : mGroup{other.mGroup}
    , mRanks{other.mRanks}
    , mType{other.mType}
    , mSize{std::exchange(other.mSize, 0)}
    , mAllocation{std::move(other.mAllocation)}
{
}

// NOLINTEND(performance-move-constructor-init)

MulticastBuffer& MulticastBuffer::operator=(MulticastBuffer&& other) noexcept
{
    mSize = std::exchange(other.mSize, 0);
    mAllocation = std::exchange(other.mAllocation, nullptr);
    mType = other.mType;
    mRanks = other.mRanks;
    mGroup = other.mGroup;
    return *this;
}

MulticastBuffer::~MulticastBuffer() = default;

void* MulticastBuffer::data()
{
    return mAllocation ? mAllocation->getPeers()[mAllocation->getIndex()] : nullptr;
}

void const* MulticastBuffer::data() const
{
    return mAllocation ? mAllocation->getPeers()[mAllocation->getIndex()] : nullptr;
}

void* MulticastBuffer::dataMC() const noexcept
{
    return mAllocation ? mAllocation->getMulticast() : nullptr;
}

void* MulticastBuffer::dataIpcList() const noexcept
{
    return const_cast<void**>(getPeers().data());
}

std::span<void* const> MulticastBuffer::getPeers() const noexcept
{
    return mAllocation ? mAllocation->getPeers() : std::span<void* const>{};
}

int MulticastBuffer::checkTeam() const
{
    if (!mAllocation || mRanks->size() > kMostTeamRanks)
    {
        fail("MulticastBuffer::getTeamPointer: needs elements and at most {} ranks, but has {} and {}", kMostTeamRanks,
            mSize, mRanks->size());
    }
    return static_cast<int>(mAllocation->getIndex());
}

std::string MulticastBuffer::getMulticastProblem() const
{
    return mAllocation ? mAllocation->getMulticastProblem() : "the buffer is empty";
}

std::string MulticastBuffer::getAtomicsProblem() const
{
    return detail::sharing::GroupState::of(mGroup).getLinks().findAtomicsProblem(*mRanks);
}

std::set<int> const& MulticastBuffer::getRanks() const noexcept
{
    return *mRanks;
}

std::size_t MulticastBuffer::getSize() const
{
    return mSize;
}

std::size_t MulticastBuffer::getCapacity() const
{
    return mAllocation ? mAllocation->getBytes() * 8 / common::getDTypeSizeInBits(mType) : 0;
}

DataType MulticastBuffer::getDataType() const
{
    return mType;
}

MemoryType MulticastBuffer::getMemoryType() const
{
    return getDevice() >= 0 ? MemoryType::kGPU : MemoryType::kCPU;
}

int MulticastBuffer::getDevice() const
{
    return mGroup.getDevice();
}

void MulticastBuffer::resize(std::size_t size)
{
    auto const extent = std::min<std::size_t>(size, std::numeric_limits<std::int64_t>::max());
    resizeTo("MulticastBuffer", size, {1, {static_cast<std::int64_t>(extent)}});
}

void MulticastBuffer::resizeTo(char const* operation, std::size_t size, Shape const& shape)
{
    if (size == 0)
    {
        fail("{}: the size is 0; call release() to empty one", operation);
    }
    if (size > MulticastBuffer::getCapacity())
    {
        auto allocation = detail::sharing::GroupState::of(mGroup).allocate(
            operation, *mRanks, {detail::toBytes(size, mType), mType, shape});
        auto* const counted = allocation.get();
        addToLedger(
            {counted, allocation->getBytes(), getDevice() >= 0 ? MemoryType::kGPU : MemoryType::kCPU, getDevice()});
        mAllocation = {counted,
            [allocation = std::move(allocation)](void const* same) mutable
            {
                eraseFromLedger(same);
                allocation.reset();
            }};
    }
    mSize = size;
}

void MulticastBuffer::release()
{
    mSize = 0;
    mAllocation.reset();
}

} // namespace tensorhold
