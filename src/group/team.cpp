#include "group/team.h"

#include "core/shapeText.h"
#include "core/sizeMath.h"
#include "lifetime/useLog.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/memoryCounters.h"
#include "tensorhold/tensor/iTensor.h"

#include <thread>

namespace tensorhold::detail::sharing
{
namespace
{

//! NCCL asks this of a window's offset. An arena's free range also begins here, since RangeAllocator reserves 0.
constexpr std::size_t kAlignment = 4 * kKiB;
//! Multicast objects are scarce, so arenas double up to this.
constexpr std::size_t kLargestDoubling = kGiB;
constexpr std::size_t kMostSerialsInAVote = 1024;
//! How long to wait for the work on dropped tensors, before making a new arena instead.
constexpr std::chrono::milliseconds kPatience{200};

//! The serial numbers of finished allocations follow it.
struct BallotHeader
{
    TensorRequest request;
    bool hasMore;
};

std::string describe(TensorRequest const& request)
{
    return formatText("the shape {} of {}", formatShape(request.shape), getDataTypeInfo(request.type).name);
}

} // namespace

TeamAllocation::TeamAllocation(std::shared_ptr<GroupArena const> arena, std::size_t offset, std::size_t bytes,
    std::size_t index, std::uint64_t serial, std::shared_ptr<DroppedSerials> dropped)
    : mArena{std::move(arena)}
    , mOffset{offset}
    , mBytes{bytes}
    , mIndex{index}
    , mSerial{serial}
    , mDropped{std::move(dropped)}
{
    for (auto const& page : mArena->pages)
    {
        mPeers.push_back(page->get().data() + offset);
    }
    MemoryCounters::getInstance().allocate(getMemoryType(), mBytes);
}

MemoryType TeamAllocation::getMemoryType() const noexcept
{
    return mArena->pages.front()->getDevice() >= 0 ? MemoryType::kGPU : MemoryType::kCPU;
}

TeamAllocation::~TeamAllocation()
{
    MemoryCounters::getInstance().deallocate(getMemoryType(), mBytes);
    if (mDropped->fork.isInherited())
    {
        return;
    }
    UseSet uses;
    if (auto const device = mArena->pages.front()->getDevice(); device >= 0)
    {
        // The uses stay in the log too, since the arena must wait for them before it is unmapped.
        for (auto const* const peer : mPeers)
        {
            uses.add(findUses(peer, mBytes));
        }
        uses.add(UseSet::ofDevice(device));
    }
    std::scoped_lock const lock{mDropped->mutex};
    mDropped->serials.add(mSerial, std::move(uses));
}

Team::Team(ArenaRequest growth)
    : mGrowth{std::move(growth)}
{
}

std::unique_ptr<TeamAllocation> Team::allocate(Collective& call, TensorRequest const& request)
{
    bool const hasMore = agree(call, "agree", request, {});
    if (request.bytes > pool::kLargestBlock)
    {
        fail<OutOfMemory>("no machine has the {} bytes of {}", request.bytes, describe(request));
    }
    auto const bytes = roundUp(request.bytes, kAlignment);
    auto allocation = place(call, bytes);
    if (!allocation && hasMore)
    {
        auto const now = Clock::now();
        agree(call, "reclaim", request, now + std::min<Clock::duration>(kPatience, (call.getDeadline() - now) / 4));
        allocation = place(call, bytes);
    }
    if (!allocation)
    {
        grow(call, bytes);
        allocation = place(call, bytes);
    }
    return allocation;
}

bool Team::agree(Collective& call, char const* step, TensorRequest const& request, Clock::time_point waitUntil)
{
    auto const ballots = call.ballot(step,
        [&]
        {
            BallotHeader header;
            clear(header);
            header.request.bytes = request.bytes;
            header.request.type = request.type;
            header.request.shape.nbDims = request.shape.nbDims;
            std::copy_n(request.shape.d, request.shape.nbDims, header.request.shape.d);
            auto const serials = takeFinished(waitUntil, header.hasMore);
            return Ballot{pack(header) + serials};
        });

    bool hasMore = false;
    std::vector<TensorRequest> requests;
    for (auto const& ballot : ballots)
    {
        std::string_view rest{ballot.payload};
        auto const header = unpack<BallotHeader>(rest);
        requests.push_back(header.request);
        hasMore = hasMore || header.hasMore;
        while (!rest.empty())
        {
            auto const serial = unpack<std::uint64_t>(rest);
            if (auto& placement = mPlacements.at(serial); --placement.holders == 0)
            {
                placement.space->free.give(placement.range);
                --placement.space->placements;
                mPlacements.erase(serial);
            }
        }
    }
    auto rank = call.getRanks().begin();
    for (auto const& other : requests)
    {
        if (auto const& first = requests.front();
            other.type != first.type || !ITensor::shapeEquals(other.shape, first.shape))
        {
            fail("rank {} asks for {}, but rank {} for {}", *call.getRanks().begin(), describe(first), *rank,
                describe(other));
        }
        ++rank;
    }
    return hasMore;
}

std::string Team::takeFinished(Clock::time_point waitUntil, bool& hasMore)
{
    std::string serials;
    auto const isFull = [&] { return serials.size() == kMostSerialsInAVote * sizeof(std::uint64_t); };
    auto const poll = [&]
    {
        std::scoped_lock const lock{mDropped->mutex};
        DeviceFences fences;
        auto finished = mDropped->serials.takeFinished(fences);
        for (; !finished.empty() && !isFull(); finished.pop_front())
        {
            serials += pack(finished.front().item);
        }
        mDropped->serials.putBack(std::move(finished));
        return !mDropped->serials.empty();
    };
    hasMore = true;
    // A failed poll must not fail the vote, which would lose the serial numbers that were taken before it.
    logFailure(
        [&]
        {
            for (hasMore = poll(); hasMore && !isFull() && Clock::now() < waitUntil; hasMore = poll())
            {
                std::this_thread::sleep_for(std::chrono::microseconds{50});
            }
        });
    return serials;
}

std::unique_ptr<TeamAllocation> Team::place(Collective const& call, std::size_t bytes)
{
    for (auto& space : mSpaces)
    {
        if (auto const begin = space.free.take(bytes))
        {
            ++space.placements;
            mPlacements.emplace(++mSerials, Placement{&space, {begin, begin + bytes}, call.getRanks().size()});
            return std::make_unique<TeamAllocation>(
                space.arena, begin - kAlignment, bytes, call.getIndex(), mSerials, mDropped);
        }
    }
    return nullptr;
}

void Team::grow(Collective& call, std::size_t bytes)
{
    mSpaces.remove_if([](ArenaSpace const& space) { return space.placements == 0; });
    std::size_t total = 0;
    for (auto const& space : mSpaces)
    {
        total += space.arena->getBytes();
    }
    auto request = mGrowth;
    request.bytes = std::max({bytes, mGrowth.bytes, std::min(total, kLargestDoubling)});
    std::shared_ptr<GroupArena const> arena;
    try
    {
        arena = createArena(call, request);
    }
    catch (OutOfMemory const&)
    {
        if (std::exchange(request.bytes, bytes) == bytes)
        {
            throw;
        }
        arena = createArena(call, request);
    }
    mGrowth.checksMulticast = mGrowth.checksMulticast && !arena->multicast;
    mSpaces.emplace_back(ArenaSpace{arena}).free.give({kAlignment, kAlignment + arena->getBytes()});
}

} // namespace tensorhold::detail::sharing
