#pragma once

#include "support/gpu.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/error.h"
#include "tensorhold/memory/devicePool.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

namespace tensorhold::test
{

inline constexpr std::size_t kSmall = 64 * kKiB;
inline constexpr std::size_t kLarge = 4 * kMiB;

//! A block with its size.
struct Span
{
    void* data{};
    std::size_t bytes{};

    [[nodiscard]] void* at(std::size_t offset) const noexcept
    {
        return static_cast<std::byte*>(data) + offset;
    }

    [[nodiscard]] bool overlaps(Span other) const noexcept
    {
        return devicePointer(data) < devicePointer(other.at(other.bytes))
            && devicePointer(other.data) < devicePointer(at(bytes));
    }
};

[[nodiscard]] inline Span take(
    DevicePool& pool, std::size_t bytes, StreamRef stream = {}, ArenaId arena = ArenaId::kDEFAULT)
{
    return {pool.allocate(bytes, stream, arena), bytes};
}

inline void fill(Span block, std::uint8_t byte, StreamRef stream)
{
    fillDevice(block.data, byte, block.bytes, stream);
}

//! Whether device memory holds only `byte` now. Waits for no stream.
[[nodiscard]] inline bool holds(Span block, std::uint8_t byte)
{
    auto const bytes = readDevice(block.data, block.bytes);
    return bytes.front() == byte && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

inline void synchronize(StreamRef stream)
{
    require(cuStreamSynchronize(stream.get()));
}

//! Fills a block, and waits until that is done.
inline Span filled(Span block, std::uint8_t byte, StreamRef stream)
{
    fill(block, byte, stream);
    synchronize(stream);
    return block;
}

//! Fills a pool whose limit is kLimit with blocks, of which every other one is to be freed. A block of kJoined bytes
//! then fits only if the pages of the holes move. The limit, not the growth policy, decides that.
struct Checkerboard
{
    static constexpr std::size_t kPairs = 2;
    static constexpr std::size_t kJoined = kPairs * kLarge;
    static constexpr std::size_t kLimit = 2 * kJoined;

    Checkerboard(DevicePool& pool, StreamRef stream, ArenaId arena = ArenaId::kDEFAULT)
    {
        for (std::size_t pair = 0; pair < kPairs; ++pair)
        {
            holes.push_back(take(pool, kLarge, stream, arena));
            kept.push_back(take(pool, kLarge, stream, arena));
        }
    }

    void freeHoles(DevicePool& pool, StreamRef stream) const
    {
        for (auto const hole : holes)
        {
            pool.free(hole.data, stream);
        }
    }

    //! Leaves work on the holes queued on `stream`.
    void fillAndFreeHoles(DevicePool& pool, std::uint8_t byte, StreamRef stream) const
    {
        for (auto const hole : holes)
        {
            fill(hole, byte, stream);
        }
        freeHoles(pool, stream);
    }

    std::vector<Span> holes;
    std::vector<Span> kept;
};

enum class StreamKind
{
    kOWN,
    kVOUCHED,
    kRAW,
    kLEGACY,
    kPER_THREAD
};

[[nodiscard]] inline std::string nameOf(StreamKind kind)
{
    return std::vector<std::string>{"Own", "Vouched", "Raw", "Legacy", "PerThread"}.at(static_cast<std::size_t>(kind));
}

//! A stream in one of the forms in which a pool can meet it. Destruction does not wait for its work.
class AnyStream
{
public:
    explicit AnyStream(StreamKind kind)
        : mKind{kind}
        , mVouched{CudaStream::vouchFor(mOwner.get(), mOwner.getDevice())}
    {
    }

    operator StreamRef() const noexcept
    {
        switch (mKind)
        {
        case StreamKind::kOWN:
            return mOwner;
        case StreamKind::kVOUCHED:
            return mVouched;
        case StreamKind::kRAW:
            return mOwner.get();
        case StreamKind::kPER_THREAD:
            return CU_STREAM_PER_THREAD;
        default:
            return {};
        }
    }

private:
    StreamKind mKind;
    CudaStream mOwner;
    CudaStream mVouched;
};

//! Allocates on `stream` until the pool has to grow, so that `stream` gets all that the pool is willing to give it.
//! Pages can move, so only contents tell whose memory that is: each block is filled with `byte`.
[[nodiscard]] inline std::vector<Span> drain(DevicePool& pool, std::size_t bytes, std::uint8_t byte, StreamRef stream)
{
    std::vector<Span> blocks;
    auto const created = pool.getStats().pagesCreated;
    while (pool.getStats().pagesCreated == created)
    {
        blocks.push_back(take(pool, bytes, stream));
        fill(blocks.back(), byte, stream);
    }
    synchronize(stream);
    return blocks;
}

[[nodiscard]] inline bool allHold(std::vector<Span> const& blocks, std::uint8_t byte)
{
    return std::ranges::all_of(blocks, [byte](Span block) { return holds(block, byte); });
}

[[nodiscard]] inline bool anyOverlaps(std::vector<Span> const& blocks, Span other)
{
    return std::ranges::any_of(blocks, [other](Span block) { return block.overlaps(other); });
}

inline void freeAll(DevicePool& pool, std::vector<Span> const& blocks, StreamRef stream = {})
{
    for (auto const block : blocks)
    {
        pool.free(block.data, stream);
    }
}

//! For a pool with no live block: it is sound, and can give back every page.
[[nodiscard]] inline testing::AssertionResult trimsToNothing(DevicePool& pool)
{
    pool.validate();
    pool.trim();
    pool.validate();
    auto const stats = pool.getStats();
    if (stats.reservedBytes == 0 && stats.liveBytes == 0 && stats.heldBytes == 0)
    {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << stats.reservedBytes << " bytes are reserved, " << stats.liveBytes
                                       << " live and " << stats.heldBytes << " held";
}

} // namespace tensorhold::test
