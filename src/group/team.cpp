#include "group/team.h"

#include "core/shapeText.h"
#include "core/sizeMath.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/memoryCounters.h"
#include "tensorhold/tensor/iTensor.h"

#include <thread>

namespace tensorhold::detail::sharing
{
namespace
{

//! What NCCL asks of a window's offset. Ranges count from here, since 0 is no address.
constexpr std::size_t kAlignment = 4 * kKiB;
//! Multicast objects are scarce, so arenas double up to this.
constexpr std::size_t kLargestDoubling = kGiB;
constexpr std::size_t kMostSerialsInAVote = 1024;
//! For the work behind dropped blocks, in place of growing.
constexpr std::chrono::milliseconds kPatience{200};

struct Offer
{
    Request request;
    bool hasMore;
};

std::string describe(Request const& request)
{
    return formatText("the shape {} of {}", formatShape(request.shape), getDataTypeInfo(request.type).name);
}

} // namespace

Share::Share(std::shared_ptr<Arena const> arena, std::size_t offset, std::size_t bytes, std::size_t index,
    std::uint64_t serial, std::shared_ptr<Dropped> dropped)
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

MemoryType Share::getMemoryType() const noexcept
{
    return mArena->pages.front()->getDevice() >= 0 ? MemoryType::kGPU : MemoryType::kCPU;
}

Share::~Share()
{
    MemoryCounters::getInstance().deallocate(getMemoryType(), mBytes);
    if (mDropped->fork.isInherited())
    {
        return;
    }
    UseSet uses;
    if (auto const device = mArena->pages.front()->getDevice(); device >= 0)
    {
        // They stay in the log too, for the arena's own end.
        for (auto const* const peer : mPeers)
        {
            uses.add(findUses(peer, mBytes));
        }
        uses.add(UseSet::ofDevice(device));
    }
    std::scoped_lock const lock{mDropped->mutex};
    mDropped->blocks.push_back({mSerial, std::move(uses)});
}

Team::Team(ArenaRequest growth)
    : mGrowth{std::move(growth)}
{
}

std::unique_ptr<Share> Team::allocate(Collective& call, Request const& request)
{
    bool const hasMore = confer(call, "agree", request, {});
    if (request.bytes > pool::kLargestBlock)
    {
        fail<OutOfMemory>("no machine has the {} bytes of {}", request.bytes, describe(request));
    }
    auto const bytes = roundUp(request.bytes, kAlignment);
    auto share = place(call, bytes);
    if (!share && hasMore)
    {
        auto const now = Clock::now();
        confer(call, "reclaim", request, now + std::min<Clock::duration>(kPatience, (call.getDeadline() - now) / 4));
        share = place(call, bytes);
    }
    if (!share)
    {
        grow(call, bytes);
        share = place(call, bytes);
    }
    return share;
}

bool Team::confer(Collective& call, char const* step, Request const& request, Clock::time_point waitUntil)
{
    auto const ballots = call.ballot(step,
        [&]
        {
            Offer offer;
            clear(offer);
            offer.request.bytes = request.bytes;
            offer.request.type = request.type;
            offer.request.shape.nbDims = request.shape.nbDims;
            std::copy_n(request.shape.d, request.shape.nbDims, offer.request.shape.d);
            auto const serials = takeFinished(waitUntil, offer.hasMore);
            return Ballot{pack(offer) + serials};
        });

    bool hasMore = false;
    std::vector<Request> requests;
    for (auto const& ballot : ballots)
    {
        std::string_view rest{ballot.payload};
        auto const offer = unpack<Offer>(rest);
        requests.push_back(offer.request);
        hasMore = hasMore || offer.hasMore;
        while (!rest.empty())
        {
            auto const serial = unpack<std::uint64_t>(rest);
            if (auto& block = mBlocks.at(serial); --block.holders == 0)
            {
                block.heap->free.give(block.range);
                --block.heap->blocks;
                mBlocks.erase(serial);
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
    std::list<Dropped::Block> waiting;
    {
        std::scoped_lock const lock{mDropped->mutex};
        waiting.swap(mDropped->blocks);
    }
    std::string serials;
    auto const isFull = [&] { return serials.size() == kMostSerialsInAVote * sizeof(std::uint64_t); };
    // A failed vote would lose the serials.
    logFailure(
        [&]
        {
            for (;; std::this_thread::sleep_for(std::chrono::microseconds{50}))
            {
                DeviceFences fences;
                std::vector<Timeline::Key> lagging;
                for (auto next = waiting.begin(); next != waiting.end() && !isFull();)
                {
                    bool const isOver = next->uses.isOver(fences, lagging);
                    serials += isOver ? pack(next->serial) : "";
                    next = isOver ? waiting.erase(next) : std::next(next);
                }
                if (waiting.empty() || isFull() || Clock::now() >= waitUntil)
                {
                    return;
                }
            }
        });
    hasMore = !waiting.empty();
    std::scoped_lock const lock{mDropped->mutex};
    mDropped->blocks.splice(mDropped->blocks.begin(), waiting);
    return serials;
}

std::unique_ptr<Share> Team::place(Collective const& call, std::size_t bytes)
{
    for (auto& heap : mHeaps)
    {
        if (auto const begin = heap.free.take(bytes))
        {
            ++heap.blocks;
            mBlocks.emplace(++mSerials, Block{&heap, {begin, begin + bytes}, call.getRanks().size()});
            return std::make_unique<Share>(heap.arena, begin - kAlignment, bytes, call.getIndex(), mSerials, mDropped);
        }
    }
    return nullptr;
}

void Team::grow(Collective& call, std::size_t bytes)
{
    mHeaps.remove_if([](Heap const& heap) { return heap.blocks == 0; });
    std::size_t total = 0;
    for (auto const& heap : mHeaps)
    {
        total += heap.arena->getBytes();
    }
    auto request = mGrowth;
    request.bytes = std::max({bytes, mGrowth.bytes, std::min(total, kLargestDoubling)});
    std::shared_ptr<Arena const> arena;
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
    mHeaps.emplace_back(Heap{arena}).free.give({kAlignment, kAlignment + arena->getBytes()});
}

} // namespace tensorhold::detail::sharing
