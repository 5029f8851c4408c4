#include "memory/host/pinnedBackup.h"

#include "memory/host/pinnedBlock.h"
#include "memory/runtime/ownStream.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

namespace tensorhold
{
namespace
{

//! A large backup takes several chunks, so that we can pin each while the GPU copies into the one before.
constexpr std::size_t kLargestBackupChunk = kGiB;

//! The chunks of backups that have ended, kept because pinning is slow.
struct IdleChunks
{
    std::mutex mutex;
    std::multimap<std::size_t, std::byte*> bySize;

    static IdleChunks& get()
    {
        static auto& chunks = *[]
        {
            Pressure::add(Pressure::Stage::kCACHES,
                [](Shortage const& shortage) { return shortage.memory == MemoryType::kPINNED && get().trim(); });
            return new IdleChunks;
        }();
        return chunks;
    }

    //! The smallest that is enough, or else the largest. Empty if there is none.
    std::span<std::byte> take(std::size_t wanted)
    {
        std::scoped_lock const guard{mutex};
        if (bySize.empty())
        {
            return {};
        }
        auto const entry = bySize.extract(bySize.lower_bound(std::min(wanted, bySize.rbegin()->first)));
        return {entry.mapped(), entry.key()};
    }

    //! True if there was anything to unpin.
    bool trim()
    {
        std::unique_lock lock{mutex};
        auto const idle = std::exchange(bySize, {});
        lock.unlock();
        for (auto const& [size, chunk] : idle)
        {
            unpinBlock(chunk);
        }
        return !idle.empty();
    }
};

} // namespace

PinnedBackup::Chunks::~Chunks()
{
    auto& idle = IdleChunks::get();
    std::scoped_lock const guard{idle.mutex};
    for (auto const chunk : mAll)
    {
        idle.bySize.emplace(chunk.size(), chunk.data());
    }
}

std::span<std::byte> PinnedBackup::Chunks::add(std::size_t wanted)
{
    mAll.reserve(mAll.size() + 1);
    auto chunk = IdleChunks::get().take(wanted);
    if (chunk.empty())
    {
        auto const size = std::min(wanted, kLargestBackupChunk);
        chunk = {static_cast<std::byte*>(pinBlock(size, OnFork::kABSENT)), size};
    }
    return mAll.emplace_back(chunk);
}

PinnedBackup::PinnedBackup(int device, std::span<Range const> ranges)
    : mDevice{device}
{
    std::size_t left = 0;
    for (auto const range : ranges)
    {
        left += range.size();
    }
    OwnStream const stream{device};
    std::span<std::byte> room;
    for (auto rest : ranges)
    {
        while (!rest.empty())
        {
            room = room.empty() ? mChunks.add(left) : room;
            auto const size = std::min(rest.size(), room.size());
            stream.copy(toPointer(rest.begin), room.data(), size);
            mSaved.push_back({{rest.begin, rest.begin + size}, room.data()});
            room = room.subspan(size);
            rest.begin += size;
            left -= size;
        }
    }
    stream.finish();
}

void PinnedBackup::restore(std::span<Range const> ranges) const
{
    OwnStream const stream{mDevice};
    for (auto const wanted : ranges)
    {
        auto next
            = std::ranges::partition_point(mSaved, [&](Saved const& saved) { return saved.range.end <= wanted.begin; });
        for (; next != mSaved.end() && next->range.begin < wanted.end; ++next)
        {
            auto const begin = std::max(wanted.begin, next->range.begin);
            stream.copy(next->copy + (begin - next->range.begin), toPointer(begin),
                std::min(wanted.end, next->range.end) - begin);
        }
    }
    stream.finish();
}

} // namespace tensorhold
